"""What a run changes about the regressions of one series. See docs/regressions.md.

Nothing opens, moves or closes on a run's word alone. The run and the chain only say which two
builds are worth a check, and the check decides.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torchtrend import formatting
from torchtrend.model.builds import KnownBuild
from torchtrend.model.metrics import MetricOrTime
from torchtrend.model.regressions import UNFIXED, Check, Kind, News, TrackedRegression, metric_of
from torchtrend.tracking.bisection import BAD_SHARE, WHOLE_SHARE
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.observations import Observation, confirms, refutes

SUMMED_RELEASES = 8  # how far back small steps are added up; each may need an environment
MAX_CHECKS = 3  # of one suspicion, while they fail or are unsure


class Unmeasured(Exception):
    """The review can go on once these two builds have been checked."""

    def __init__(self, older: KnownBuild, newer: KnownBuild) -> None:
        self.pair = older, newer


@dataclass(frozen=True)
class Event:
    regression: TrackedRegression
    what: str
    text: str
    news: News | None = None


@dataclass(frozen=True)
class Suspicion:
    """What would open or worsen a regression, with the checks that it has had."""

    older: KnownBuild
    newer: KnownBuild
    kind: Kind
    ratio: float | None
    checks: Sequence[Check | None]
    settled: bool


@dataclass(frozen=True)
class Past:
    """The series in all runs so far."""

    chain: Chain
    working: Sequence[KnownBuild]  # that ran the case and can be asked for again, oldest first


@dataclass
class Review:
    """`tracked` are changed in place, and new ones are added."""

    tracked: list[TrackedRegression]
    observations: Sequence[Observation]
    threshold: float
    # By the builds' ids, oldest first. None stands for a check that failed.
    checks: Mapping[tuple[int, int], Sequence[Check | None]]
    past: Callable[[], Past]  # asked only where it is needed
    max_checks: int = MAX_CHECKS
    muted: Collection[MetricOrTime] = ()  # their regressions neither open nor close
    events: list[Event] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)

    def run(self) -> list[Event]:
        measured = {seen.newer.id for seen in self.observations}
        for regression in (one for one in self.tracked if metric_of(one.kind) not in self.muted):
            self._look_for_recovery(regression, measured)
        # The narrowest first, so that a wider range finds its change known.
        by_older = sorted(self.observations, key=lambda seen: seen.older.order, reverse=True)
        for seen in sorted(by_older, key=lambda seen: seen.newer.order):
            for kind in (kind for kind in seen.kinds if metric_of(kind) not in self.muted):
                self._follow(seen, kind)
        if "time" not in self.muted:
            self._look_for_small_steps()
        self._close_new_ones()
        return self.events

    def _close_new_ones(self, until: KnownBuild | None = None) -> None:
        """Later builds may be in the same run, or have been measured first."""
        for regression in (regression for regression in self.tracked if regression.id is None):
            later = {b.id for b in self.past().working if until is None or b.order <= until.order}
            self._look_for_recovery(regression, later)

    def _follow(self, seen: Observation, kind: Kind) -> None:
        known = [
            regression
            for regression in self.tracked
            if regression.kind == kind and overlaps(regression, seen)
        ]
        if not known:
            if not (kind == "differs" and self._goes_back(seen)):
                self._open(seen.older, seen.newer, kind)
            return
        explained = math.prod(regression.evidence.comparison.high or 1 for regression in known)
        larger = kind == "slower" and seen.low > explained * (1 + self.threshold)
        # A known change that may lie outside this range explains nothing for certain.
        within = all(
            _within(regression.baseline, regression.candidate, seen) for regression in known
        )
        rest = list(_uncovered(seen, known))
        for older, newer in rest if larger or not within else ():
            self._open(older, newer, kind)
        if larger and not rest:
            self._worsen(known[-1], seen, explained)
        for regression in known:
            self._see_again(regression, seen)

    def _goes_back(self, seen: Observation) -> bool:
        """Whether the results differ only because they are again what they once were."""
        return any(
            regression.kind == "differs"
            and regression.candidate.order <= seen.older.order
            and (regression.fixed_in is None or seen.older.order < regression.fixed_in.order)
            and self._recovered(regression, seen.newer)
            for regression in self.tracked
        )

    def _open(self, older: KnownBuild, newer: KnownBuild, kind: Kind, slowly: bool = False) -> None:
        if (check := self._confirmed(older, newer, kind, news=True)) is None:
            return
        regression = TrackedRegression(
            kind, older, newer, check, released=newer.released, gradual=slowly
        )
        self._close_new_ones(until=older)
        earlier = [
            other
            for other in self.tracked
            if other.kind == kind == "slower"
            and other.state in UNFIXED
            and other.candidate.order <= older.order
        ]
        text = f"{_shown(regression)} in {newer.name} against {older.name}"
        text += ", in small steps" * slowly
        for other in earlier:
            self._tell(other, "worsened", f"Slower again: {text}.")
        if earlier:
            text += f", on top of the slowdown in {earlier[-1].candidate.name}"
        self.tracked.append(regression)
        self._tell(regression, "opened", f"Confirmed: {text}.", "worsened" if earlier else "new")

    def _worsen(self, regression: TrackedRegression, seen: Observation, explained: float) -> None:
        check = self._confirmed(seen.older, seen.newer, "slower", news=True)
        if check and (check.comparison.low or 0) > explained * (1 + self.threshold):
            before = _shown(regression)
            regression.baseline, regression.candidate, regression.evidence = (
                seen.older,
                seen.newer,
                check,
            )
            regression.state = "open" if regression.fixed_in is None else regression.state
            self._tell(
                regression,
                "worsened",
                f"Was {before}, and is now {_shown(regression)}.",
                "worsened",
            )

    def _see_again(self, regression: TrackedRegression, seen: Observation) -> None:
        regression.seen += regression.id is not None
        ends = regression.baseline, regression.candidate
        if regression.marked_fixed and (
            check := self._confirmed(*ends, regression.kind, news=True)
        ):
            self.events.append(reopened(regression, check))
        inside = _within(
            seen.older, seen.newer, Observation(regression.baseline, regression.candidate, ())
        )
        narrower = inside and (seen.older, seen.newer) != (
            regression.baseline,
            regression.candidate,
        )
        if narrower and (check := self._confirmed(seen.older, seen.newer, regression.kind)):
            whole = (regression.evidence.comparison.ratio or 1) ** WHOLE_SHARE
            if regression.kind != "slower" or (check.comparison.ratio or 1) >= whole:
                regression.baseline, regression.candidate, regression.evidence = (
                    seen.older,
                    seen.newer,
                    check,
                )
                regression.gradual = False
                self._tell(
                    regression, "narrowed", f"Between {seen.older.name} and {seen.newer.name}."
                )
        if seen.newer.released and not regression.released:
            regression.released = True
            self._tell(
                regression, "released", f"The release {seen.newer.name} has it too.", "worsened"
            )

    def _look_for_small_steps(self) -> None:
        newest = max((seen.newer for seen in self.observations), key=_order, default=None)
        if newest is None or not newest.released:
            return
        explained = [
            regression.candidate.order for regression in self.tracked if regression.kind == "slower"
        ]
        releases = [
            build
            for build in self.past().working
            if build.released and build.variant == newest.variant and build.order < newest.order
            if all(order <= build.order for order in explained)
        ]
        sums = [
            (link.centre, build)
            for build in releases[-SUMMED_RELEASES:]
            if not any((seen.older, seen.newer) == (build, newest) for seen in self.observations)
            and (link := self.past().chain.between(build.id, newest.id))
            and link.centre >= max(math.log1p(self.threshold), link.radius / 2)
        ]
        if not sums:
            return
        total, start = max(sums, key=lambda item: item[0])
        for older, newer in pairwise([*releases[releases.index(start) :], newest]):
            step = self.past().chain.between(older.id, newer.id)
            if step and step.centre >= total * WHOLE_SHARE:  # one step, that no run could call
                self._open(older, newer, "slower")
                return
        self._open(start, newest, "slower", slowly=True)

    def _look_for_recovery(self, regression: TrackedRegression, among: Collection[int]) -> None:
        for build in () if regression.fixed_in else self.past().working:
            only_noted = regression.released and not build.released
            kin = not build.released or build.variant in (
                regression.candidate.variant,
                regression.baseline.variant,
            )
            later = build.id in among and build.order > regression.candidate.order
            if not (later and kin) or (only_noted and regression.recovering):
                continue
            if not (
                self._hints_at_recovery(regression, build) and self._recovered(regression, build)
            ):
                continue
            if only_noted:
                regression.recovering = True
                self._tell(
                    regression, "recovering", f"Gone in {build.name}; releases still have it."
                )
                continue
            self._tell(regression, "fixed", f"Fixed in {build.name}.", "fixed")
            regression.fixed_in, regression.state = build, "fixed"
            return

    def _hints_at_recovery(self, regression: TrackedRegression, build: KnownBuild) -> bool:
        its = [seen for seen in self.observations if seen.newer == build]
        if regression.kind == "broken":
            return True
        if regression.kind == "differs":
            after = regression.baseline.order
            return any(s.outputs == ("differ" if s.older.order > after else "agree") for s in its)
        if was := regression.evidence.comparison.metric(regression.kind):
            now = (seen.metrics.get(was.metric) for seen in its)
            half = was.baseline + was.added / 2
            return any(one and not one.screened and one.candidate < half for one in now)
        if (link := self.past().chain.between(regression.baseline.id, build.id)) is None:
            return any(seen.faster for seen in its)
        size = math.log(regression.evidence.comparison.ratio or 1)
        gone = max(math.log1p(self.threshold), size * BAD_SHARE)
        return link.centre < size / 2 and link.centre - link.radius < gone

    def _recovered(self, regression: TrackedRegression, build: KnownBuild) -> bool:
        check = self._check(regression.baseline, build)
        if check is None or check.comparison.ratio is None:
            return False
        found = check.comparison
        if regression.kind != "slower":
            return refutes(found, regression.kind, self.threshold)
        nearly = (found.high or math.inf) < (regression.evidence.comparison.ratio or 1) ** BAD_SHARE
        # The strict rule: the whole interval lies below the threshold.
        level = (found.high or math.inf) < 1 + self.threshold
        return level or found.verdict == "faster" or (found.verdict == "unsure" and nearly)

    def _confirmed(
        self, older: KnownBuild, newer: KnownBuild, kind: Kind, *, news: bool = False
    ) -> Check | None:
        """What would be `news` is checked again while its checks fail or are unsure."""
        tried = self.checks.get((older.id, newer.id), ())
        ended = [check for check in tried if check]
        proof = next((c for c in ended if confirms(c.comparison, kind, self.threshold)), None)
        settled = bool(proof) or any(refutes(c.comparison, kind, self.threshold) for c in ended)
        if news:
            ratio = self._ratio(older, newer) if kind == "slower" else None
            self.suspicions.append(Suspicion(older, newer, kind, ratio, tried, settled))
        if not settled and len(tried) < (self.max_checks if news else 1):
            raise Unmeasured(older, newer)
        return proof

    def _ratio(self, older: KnownBuild, newer: KnownBuild) -> float | None:
        for seen in self.observations:
            if (seen.older, seen.newer) == (older, newer):
                return seen.ratio
        link = self.past().chain.between(older.id, newer.id)
        return math.exp(link.centre) if link else None

    def _check(self, older: KnownBuild, newer: KnownBuild) -> Check | None:
        if not (tried := self.checks.get((older.id, newer.id))):
            raise Unmeasured(older, newer)
        return tried[-1]

    def _tell(
        self, regression: TrackedRegression, what: str, text: str, news: News | None = None
    ) -> None:
        wanted = regression.state in UNFIXED
        self.events.append(Event(regression, what, text, news if wanted else None))


def reopened(regression: TrackedRegression, check: Check) -> Event:
    regression.state, regression.evidence = "open", check
    text = f"It was marked as fixed, but was measured again: {_shown(regression)}."
    return Event(regression, "reopened", text, "reopened")


def _order(build: KnownBuild) -> tuple[object, ...]:
    return build.order


def _shown(regression: TrackedRegression) -> str:
    found = regression.evidence.comparison
    return formatting.harm(regression.kind, found.ratio, found.metric(regression.kind))


def overlaps(regression: TrackedRegression, seen: Observation) -> bool:
    if (regression.baseline, regression.candidate) == (seen.older, seen.newer):
        return True
    if regression.fixed_in and regression.fixed_in.order <= seen.newer.order:
        return False
    return (
        regression.baseline.order < seen.newer.order
        and seen.older.order < regression.candidate.order
    )


def _within(older: KnownBuild, newer: KnownBuild, outer: Observation) -> bool:
    return outer.older.order <= older.order and newer.order <= outer.newer.order


def _uncovered(
    seen: Observation, known: Sequence[TrackedRegression]
) -> Iterator[tuple[KnownBuild, KnownBuild]]:
    """The parts of the observation's range that no known regression spans."""
    start = seen.older
    for regression in sorted(known, key=lambda regression: regression.baseline.order):
        if start.order < regression.baseline.order:
            yield start, regression.baseline
        start = max(start, regression.candidate, key=_order)
    if start.order < seen.newer.order:
        yield start, seen.newer
