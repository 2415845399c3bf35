"""What a run changes about the regressions of one series.

Nothing opens, moves or closes on a run's word alone. The run and the chain only say which two
builds are worth a check, and the check decides.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from typing import Protocol

from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import (
    LOSES_TIME,
    UNFIXED,
    Check,
    Development,
    Step,
    TrackedRegression,
)
from torchtrend.tracking import bisection
from torchtrend.tracking.bisection import BAD_SHARE, WHOLE_SHARE
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.observations import (
    Observation,
    Span,
    confirms,
    refutes,
    rules_out_slowdown,
    suspected_harms,
)

SUMMED_RELEASES = 8  # how far back small steps are added up; each may need an environment
MAX_BISECTION_STEPS = 16  # enough for thousands of commits, and it ends a search among broken ones
MAX_CHECKS = 3  # of one suspicion, while they fail or are unsure

# By the ids of two builds, oldest first. None stands for a check that failed.
Checks = Mapping[tuple[int, int], Sequence[Check | None]]


class Unmeasured(Exception):
    """The review can go on once these two builds have been checked."""

    def __init__(self, span: Span) -> None:
        self.pair = span.older, span.newer


@dataclass(frozen=True)
class Suspicion:
    """What would open or worsen a regression, with the checks that it has had."""

    older: KnownBuild
    newer: KnownBuild
    kind: Kind
    ratio: float | None
    blamed_op: str | None
    checks: Sequence[Check | None]
    settled: bool


@dataclass(frozen=True)
class Past:
    """The series in all runs so far."""

    chain: Chain
    working: Sequence[KnownBuild]  # that ran the case and can be asked for again, oldest first


class Commits(Protocol):
    """The branch that a run's builds are commits of."""

    def between(self, span: Span) -> Sequence[str]:
        """Return the hashes of the commits that lie within a span, without its ends."""

    def build(self, sha: str) -> KnownBuild: ...


@dataclass
class Review:
    """The review of one series after a run. It changes `tracked` in place, and adds to it."""

    tracked: list[TrackedRegression]
    observations: Sequence[Observation]
    threshold: float
    checks: Checks
    past: Callable[[], Past]  # asked only where it is needed
    max_checks: int = MAX_CHECKS
    muted: Collection[Metric] = ()  # their regressions neither open nor close
    # True of a harm that a rule for its blamed op mutes.
    is_silenced: Callable[[Kind, Comparison], bool] = lambda kind, comparison: False
    commits: Commits | None = None  # a regression among several is narrowed down to one
    developments: list[Development] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)

    def run(self) -> list[Development]:
        measured = {observation.span.newer.id for observation in self.observations}
        for regression in self.tracked:
            if self._is_followed(regression.kind, regression.evidence.comparison):
                self._look_for_recovery(regression, measured)
        # The narrowest first, so that a wider range finds its change known.
        by_older = sorted(self.observations, key=lambda o: o.span.older.order, reverse=True)
        for observation in sorted(by_older, key=lambda o: o.span.newer.order):
            for kind in observation.kinds:
                if self._is_followed(kind, observation.comparison):
                    self._follow(observation, kind)
        if "time" not in self.muted:
            self._look_for_small_steps()
        self._close_new_regressions()
        return self.developments

    def _is_followed(self, kind: Kind, comparison: Comparison) -> bool:
        return metric_of(kind) not in self.muted and not self.is_silenced(kind, comparison)

    def _close_new_regressions(self, until: KnownBuild | None = None) -> None:
        """Close those that a later build has fixed, in the same run or in an earlier one."""
        for regression in (regression for regression in self.tracked if regression.id is None):
            later = {b.id for b in self.past().working if until is None or b.order <= until.order}
            self._look_for_recovery(regression, later)

    def _follow(self, observation: Observation, kind: Kind) -> None:
        span, comparison = observation.span, observation.comparison
        known = self._known(span, kind)
        is_the_slowdown = kind in ("slower", self._kind_of_slowdown(comparison))
        if not known and is_the_slowdown:
            known = self._known(span, "slower")  # from a run in which the part was undecided
        if not known:
            if not (kind == "differs" and self._results_go_back(span)):
                self._open(span, kind)
            return
        explained = math.prod(regression.evidence.comparison.high or 1 for regression in known)
        is_larger = is_the_slowdown and (comparison.low or 1) > explained * (1 + self.threshold)
        # A known change that may lie outside this range explains nothing for certain.
        all_within = all(span.contains(span_of(regression)) for regression in known)
        uncovered = list(_uncovered(span, known))
        if is_larger or not all_within:
            for part in uncovered:
                self._open(part, kind)
        if is_larger and not uncovered:
            self._worsen(known[-1], span, explained)
        for regression in known:
            self._see_again(regression, span)

    def _known(self, span: Span, kind: Kind) -> list[TrackedRegression]:
        return [known for known in self.tracked if known.kind == kind and overlaps(known, span)]

    def _kind_of_slowdown(self, comparison: Comparison) -> Kind | None:
        """Return what a slower case is told as: `slower`, or the part that holds most of it."""
        if not comparison.is_slower:
            return None
        harms = suspected_harms(comparison, self.threshold, self.muted)
        return next((kind for kind in harms if _is_slowdown(kind)), None)

    def _results_go_back(self, span: Span) -> bool:
        """True if the results differ only because they are again what they once were."""
        return any(
            regression.kind == "differs"
            and regression.candidate.order <= span.older.order
            and (regression.fixed_in is None or span.older.order < regression.fixed_in.order)
            and self._recovered(regression, span.newer)
            for regression in self.tracked
        )

    def _open(self, span: Span, kind: Kind, gradual: bool = False) -> None:
        if kind == "differs" and span.changes_only_code:
            return
        if (check := self._confirmed(span, kind, is_news=True)) is None:
            return
        part = self._kind_of_slowdown(check.comparison) if kind == "slower" else None
        if part and part != kind and confirms(check.comparison, part, self.threshold):
            kind = part
            if self._known(span, kind):
                return
        whole, has_more = span, False
        if self.commits and not gradual:
            span, check, has_more = self._bisect(self.commits, span, kind, check)
        if kind == "differs" and span.changes_only_code:
            self._open(Span(span.newer, whole.newer), kind)
            return
        regression = TrackedRegression(
            kind, span.older, span.newer, check, released=span.newer.released, gradual=gradual
        )
        self._close_new_regressions(until=span.older)
        earlier = [
            other
            for other in self.tracked
            if kind in LOSES_TIME
            and other.kind in LOSES_TIME
            and other.state in UNFIXED
            and other.candidate.order <= span.older.order
        ]
        self.tracked.append(regression)
        for other in earlier:
            self._record(other, "slower_again", other=replace(regression))
        self._record(regression, "opened", other=earlier[-1] if earlier else None)
        for rest in _uncovered(whole, [regression]) if has_more else ():
            self._open(rest, kind)

    def _bisect(
        self, commits: Commits, span: Span, kind: Kind, proof: Check
    ) -> tuple[Span, Check, bool]:
        """Return the narrowest span that is confirmed, its check, and if it leaves a part over."""
        shas, metric = commits.between(span), None if kind == "differs" else metric_of(kind)
        builds, steps = (
            {0: span.older, len(shas) + 1: span.newer},
            {len(shas) + 1: proof.comparison},
        )
        outcomes: dict[int, bisection.Outcome] = {len(shas) + 1: "bad"}
        while len(outcomes) <= MAX_BISECTION_STEPS and (at := bisection.next_place(outcomes, ())):
            builds[at] = commits.build(shas[at - 1])
            if check := checks_of(self.checks, Span(span.older, builds[at]))[-1]:
                steps[at] = check.comparison
            outcomes[at] = bisection.outcome(steps.get(at), proof.comparison, metric)
        good, bad = bisection.bracket(outcomes)
        narrow = Span(builds[good], builds[bad])
        if narrow == span or (check := self._confirmed(narrow, kind)) is None:
            return span, proof, False
        has_more = bisection.several_steps(steps.get(good), steps[bad], proof.comparison, kind)
        return narrow, check, has_more

    def _worsen(self, regression: TrackedRegression, span: Span, explained: float) -> None:
        check = self._confirmed(span, regression.kind, is_news=True)
        if check and (check.comparison.low or 0) > explained * (1 + self.threshold):
            before = replace(regression)
            _move(regression, span, check)
            regression.state = "open" if regression.fixed_in is None else regression.state
            self._record(regression, "grew", other=before)

    def _see_again(self, regression: TrackedRegression, span: Span) -> None:
        if regression.id is not None:
            regression.seen += 1
        own_span, kind = span_of(regression), regression.kind
        if regression.marked_fixed and (check := self._confirmed(own_span, kind, is_news=True)):
            self.developments.append(reopen(regression, check))
        is_narrower = own_span.contains(span) and span != own_span
        check = self._confirmed(span, kind) if is_narrower else None
        if check and _holds_the_change(check.comparison, regression):
            _move(regression, span, check)
            regression.gradual = False
            self._record(regression, "narrowed")
        if span.newer.released and not regression.released:
            regression.released = True
            self._record(regression, "released", build=span.newer)

    def _look_for_small_steps(self) -> None:
        spans = [observation.span for observation in self.observations]
        newest = max((span.newer for span in spans), key=attrgetter("order"), default=None)
        if newest is None or not newest.released:
            return
        explained = [known.candidate.order for known in self.tracked if _is_slowdown(known.kind)]
        releases = [
            build
            for build in self.past().working
            if build.released and build.variant == newest.variant and build.order < newest.order
            if all(order <= build.order for order in explained)
        ]
        sums = [
            (link.centre, build)
            for build in releases[-SUMMED_RELEASES:]
            if Span(build, newest) not in spans
            and (link := self.past().chain.between(build.id, newest.id))
            and link.centre >= max(math.log1p(self.threshold), link.radius / 2)
        ]
        if not sums:
            return
        total, start = max(sums, key=lambda item: item[0])
        for older, newer in pairwise([*releases[releases.index(start) :], newest]):
            step = self.past().chain.between(older.id, newer.id)
            if step and step.centre >= total * WHOLE_SHARE:  # one step, that no run could call
                self._open(Span(older, newer), "slower")
                return
        self._open(Span(start, newest), "slower", gradual=True)

    def _look_for_recovery(self, regression: TrackedRegression, among: Collection[int]) -> None:
        variants = regression.candidate.variant, regression.baseline.variant
        # One that a release has fixed may have been set to open by hand.
        is_closed = regression.fixed_in and regression.state == "fixed"
        for build in () if is_closed else self.past().working:
            is_later = build.id in among and build.order > regression.candidate.order
            if not is_later or (build.released and build.variant not in variants):
                continue
            only_in_a_nightly = regression.released and not build.released
            if only_in_a_nightly and regression.recovering:
                continue
            if self._hints_at_recovery(regression, build) and self._recovered(regression, build):
                if only_in_a_nightly:
                    regression.recovering = True
                    self._record(regression, "recovering", build=build)
                    continue
                self._record(regression, "fixed", build=build)
                earliest = min(build, regression.fixed_in or build, key=attrgetter("order"))
                regression.fixed_in, regression.state = earliest, "fixed"
                return

    def _hints_at_recovery(self, regression: TrackedRegression, build: KnownBuild) -> bool:
        """True if the build is worth a check against the regression's baseline."""
        into_build = [seen for seen in self.observations if seen.span.newer == build]
        if regression.kind == "broken":
            return True
        if regression.kind == "differs":
            return any(
                seen.comparison.outputs
                == ("differ" if seen.span.older.order > regression.baseline.order else "agree")
                for seen in into_build
            )
        changes = [c for seen in into_build if (c := seen.comparison.change_of(regression.kind))]
        if (worse := regression.change) and regression.kind != "slower":
            halfway = worse.baseline + worse.added / 2
            # Figures of two runs are only a hint, which a verdict within one run overrules.
            hints = (c for c in changes if not c.screened and c.verdict != "worse")
            return any(change.candidate < halfway for change in hints)
        if (link := self.past().chain.between(regression.baseline.id, build.id)) is None:
            return any(change.verdict == "better" for change in changes)
        size = math.log(regression.evidence.comparison.ratio or 1)
        gone = max(math.log1p(self.threshold), size * BAD_SHARE)
        return link.centre < size / 2 and link.centre - link.radius < gone

    def _recovered(self, regression: TrackedRegression, build: KnownBuild) -> bool:
        check = checks_of(self.checks, Span(regression.baseline, build))[-1]
        if check is None or (time := check.comparison.time) is None:
            return False
        if check.comparison.overlooks(regression.evidence.comparison, regression.kind):
            return False
        if regression.kind != "slower":
            return refutes(check.comparison, regression.kind, self.threshold)
        if time.verdict == "better" or rules_out_slowdown(check.comparison, self.threshold):
            return True
        negligible = (regression.evidence.comparison.ratio or 1) ** BAD_SHARE
        return time.verdict == "unsure" and (time.ratio_high or math.inf) < negligible

    def _confirmed(self, span: Span, kind: Kind, *, is_news: bool = False) -> Check | None:
        """Return a check that confirms the harm. For news, ask for more while checks are unsure."""
        tried = self.checks.get((span.older.id, span.newer.id), ())
        ended = [check for check in tried if check]
        proof = next((c for c in ended if confirms(c.comparison, kind, self.threshold)), None)
        settled = bool(proof) or any(refutes(c.comparison, kind, self.threshold) for c in ended)
        if is_news:
            seen = [o.comparison for o in self.observations if o.span == span]
            ratio = self._ratio(span, seen) if kind == "slower" else None
            op = seen[0].blamed_op if seen and kind in LOSES_TIME else None
            self.suspicions.append(
                Suspicion(span.older, span.newer, kind, ratio, op, tried, settled)
            )
        if not settled and len(tried) < (self.max_checks if is_news else 1):
            raise Unmeasured(span)
        return None if proof and self.is_silenced(kind, proof.comparison) else proof

    def _ratio(self, span: Span, seen: Sequence[Comparison]) -> float | None:
        if seen:
            return seen[0].ratio
        link = self.past().chain.between(span.older.id, span.newer.id)
        return math.exp(link.centre) if link else None

    def _record(
        self,
        regression: TrackedRegression,
        step: Step,
        *,
        other: TrackedRegression | None = None,
        build: KnownBuild | None = None,
    ) -> None:
        self.developments.append(Development(step, regression, replace(regression), other, build))


def reopen(regression: TrackedRegression, check: Check) -> Development:
    regression.state, regression.evidence = "open", check
    return Development("reopened", regression, replace(regression))


def checks_of(checks: Checks, span: Span) -> Sequence[Check | None]:
    """Return the checks of two builds, or ask for one if there is none."""
    if not (tried := checks.get((span.older.id, span.newer.id))):
        raise Unmeasured(span)
    return tried


def span_of(regression: TrackedRegression) -> Span:
    return Span(regression.baseline, regression.candidate)


def overlaps(regression: TrackedRegression, span: Span) -> bool:
    """True if the regression may be what a comparison across the span shows."""
    if span_of(regression) == span:
        return True
    if regression.fixed_in and regression.fixed_in.order <= span.newer.order:
        return False
    return (
        regression.baseline.order < span.newer.order
        and span.older.order < regression.candidate.order
    )


def _holds_the_change(part: Comparison, regression: TrackedRegression) -> bool:
    """True unless a narrower span shows clearly less of a loss of time than the regression has."""
    change, whole = part.change_of(regression.kind), regression.change
    if regression.kind in LOSES_TIME and change and whole:
        return math.log(change.ratio) >= WHOLE_SHARE * math.log(whole.ratio)
    return True


def _is_slowdown(kind: Kind) -> bool:
    return kind == "slower" or METRICS[metric_of(kind)].part_of_time


def _move(regression: TrackedRegression, span: Span, check: Check) -> None:
    regression.baseline, regression.candidate, regression.evidence = span.older, span.newer, check


def _uncovered(span: Span, known: Sequence[TrackedRegression]) -> Iterator[Span]:
    """Yield the parts of the span that no known regression covers."""
    start = span.older
    for regression in sorted(known, key=lambda regression: regression.baseline.order):
        if start.order < regression.baseline.order:
            yield Span(start, regression.baseline)
        start = max(start, regression.candidate, key=attrgetter("order"))
    if start.order < span.newer.order:
        yield Span(start, span.newer)
