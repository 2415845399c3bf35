"""What a run changes about the regressions of one series. See docs/regressions.md.

Nothing opens, moves or closes on a run's word alone. The run and the chain only say which two
builds are worth a check, and the check decides.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torchtrend import wording
from torchtrend.analysis.bisection import BAD_SHARE, WHOLE_SHARE
from torchtrend.analysis.chains import Chain
from torchtrend.analysis.sightings import Sighting, kinds
from torchtrend.builds import KnownBuild
from torchtrend.regressions import UNFIXED, Check, Kind, Life, News

DRIFT_RELEASES = 8  # how far back small steps are added up; each may need an environment


class Unmeasured(Exception):
    """The review can go on once these two builds have been checked."""

    def __init__(self, older: KnownBuild, newer: KnownBuild) -> None:
        self.pair = older, newer


@dataclass(frozen=True)
class Happening:
    life: Life
    what: str
    text: str
    news: News | None = None


@dataclass(frozen=True)
class Past:
    """The series in all runs so far."""

    chain: Chain
    working: Sequence[KnownBuild]  # that ran the case and can be asked for again, oldest first


@dataclass
class Review:
    """`lives` are changed in place, and new ones are added."""

    lives: list[Life]
    sightings: Sequence[Sighting]
    threshold: float
    checks: Mapping[tuple[int, int], Check | None]  # by the builds' ids; None where one failed
    past: Callable[[], Past]  # asked only where it is needed
    happenings: list[Happening] = field(default_factory=list)

    def run(self) -> list[Happening]:
        measured = {seen.newer.id for seen in self.sightings}
        for life in self.lives:
            self._look_for_recovery(life, measured)
        # The narrowest first, so that a wider range finds its change known.
        by_older = sorted(self.sightings, key=lambda seen: seen.older.order, reverse=True)
        for seen in sorted(by_older, key=lambda seen: seen.newer.order):
            for kind in seen.kinds:
                self._follow(seen, kind)
        self._look_for_drift()
        self._close_new_ones()
        return self.happenings

    def _close_new_ones(self, until: KnownBuild | None = None) -> None:
        """Later builds may be in the same run, or have been measured first."""
        for life in (life for life in self.lives if life.id is None):
            later = {b.id for b in self.past().working if until is None or b.order <= until.order}
            self._look_for_recovery(life, later)

    def _follow(self, seen: Sighting, kind: Kind) -> None:
        known = [life for life in self.lives if life.kind == kind and _overlaps(life, seen)]
        if not known:
            if not (kind == "differs" and self._goes_back(seen)):
                self._open(seen.older, seen.newer, kind)
            return
        explained = math.prod(life.evidence.comparison.high or 1 for life in known)
        larger = kind == "slower" and seen.low > explained * (1 + self.threshold)
        # A known change that may lie outside this range explains nothing for certain.
        within = all(_within(life.baseline, life.candidate, seen) for life in known)
        rest = list(_uncovered(seen, known))
        for older, newer in rest if larger or not within else ():
            self._open(older, newer, kind)
        if larger and not rest:
            self._worsen(known[-1], seen, explained)
        for life in known:
            self._see_again(life, seen)

    def _goes_back(self, seen: Sighting) -> bool:
        """Whether the results differ only because they are again what they once were."""
        return any(
            life.kind == "differs"
            and life.candidate.order <= seen.older.order
            and (life.fixed_in is None or seen.older.order < life.fixed_in.order)
            and self._recovered(life, seen.newer)
            for life in self.lives
        )

    def _open(self, older: KnownBuild, newer: KnownBuild, kind: Kind, slowly: bool = False) -> None:
        if (check := self._confirmed(older, newer, kind)) is None:
            return
        life = Life(kind, older, newer, check, released=newer.released, gradual=slowly)
        self._close_new_ones(until=older)
        earlier = [
            other
            for other in self.lives
            if other.kind == kind == "slower"
            and other.state in UNFIXED
            and other.candidate.order <= older.order
        ]
        text = f"{_shown(life)} in {newer.name} against {older.name}"
        text += ", in small steps" * slowly
        for other in earlier:
            self._tell(other, "worsened", f"Slower again: {text}.")
        if earlier:
            text += f", on top of the slowdown in {earlier[-1].candidate.name}"
        self.lives.append(life)
        self._tell(life, "opened", f"Confirmed: {text}.", "worsened" if earlier else "new")

    def _worsen(self, life: Life, seen: Sighting, explained: float) -> None:
        check = self._confirmed(seen.older, seen.newer, "slower")
        if check and (check.comparison.low or 0) > explained * (1 + self.threshold):
            before = _shown(life)
            life.baseline, life.candidate, life.evidence = seen.older, seen.newer, check
            life.state = "open" if life.fixed_in is None else life.state
            self._tell(life, "worsened", f"Was {before}, and is now {_shown(life)}.", "worsened")

    def _see_again(self, life: Life, seen: Sighting) -> None:
        life.seen += life.id is not None
        inside = _within(seen.older, seen.newer, Sighting(life.baseline, life.candidate, ()))
        narrower = inside and (seen.older, seen.newer) != (life.baseline, life.candidate)
        if narrower and (check := self._confirmed(seen.older, seen.newer, life.kind)):
            whole = (life.evidence.comparison.ratio or 1) ** WHOLE_SHARE
            if life.kind != "slower" or (check.comparison.ratio or 1) >= whole:
                life.baseline, life.candidate, life.evidence = seen.older, seen.newer, check
                life.gradual = False
                self._tell(life, "narrowed", f"Between {seen.older.name} and {seen.newer.name}.")
        if seen.newer.released and not life.released:
            life.released = True
            self._tell(life, "released", f"The release {seen.newer.name} has it too.", "worsened")

    def _look_for_drift(self) -> None:
        newest = max((seen.newer for seen in self.sightings), key=_order, default=None)
        if newest is None or not newest.released:
            return
        explained = [life.candidate.order for life in self.lives if life.kind == "slower"]
        releases = [
            build
            for build in self.past().working
            if build.released and build.variant == newest.variant and build.order < newest.order
            if all(order <= build.order for order in explained)
        ]
        sums = [
            (link.centre, build)
            for build in releases[-DRIFT_RELEASES:]
            if not any((seen.older, seen.newer) == (build, newest) for seen in self.sightings)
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

    def _look_for_recovery(self, life: Life, among: Collection[int]) -> None:
        for build in () if life.fixed_in else self.past().working:
            only_noted = life.released and not build.released
            kin = not build.released or build.variant in (
                life.candidate.variant,
                life.baseline.variant,
            )
            later = build.id in among and build.order > life.candidate.order
            if not (later and kin) or (only_noted and life.recovering):
                continue
            if not (self._hints_at_recovery(life, build) and self._recovered(life, build)):
                continue
            if only_noted:
                life.recovering = True
                self._tell(life, "recovering", f"Gone in {build.name}; releases still have it.")
                continue
            self._tell(life, "fixed", f"Fixed in {build.name}.", "fixed")
            life.fixed_in, life.state = build, "fixed"
            return

    def _hints_at_recovery(self, life: Life, build: KnownBuild) -> bool:
        its = [seen for seen in self.sightings if seen.newer == build]
        if life.kind == "broken":
            return True
        if life.kind == "differs":
            after = life.baseline.order
            return any(s.outputs == ("differ" if s.older.order > after else "agree") for s in its)
        if (link := self.past().chain.between(life.baseline.id, build.id)) is None:
            return any(seen.faster for seen in its)
        size = math.log(life.evidence.comparison.ratio or 1)
        gone = max(math.log1p(self.threshold), size * BAD_SHARE)
        return link.centre < size / 2 and link.centre - link.radius < gone

    def _recovered(self, life: Life, build: KnownBuild) -> bool:
        check = self._check(life.baseline, build)
        if check is None or check.comparison.ratio is None:
            return False
        found = check.comparison
        if life.kind != "slower":
            return life.kind == "broken" or found.outputs == "agree"
        nearly = (found.high or math.inf) < (life.evidence.comparison.ratio or 1) ** BAD_SHARE
        return found.verdict in ("same", "faster") or (found.verdict == "unsure" and nearly)

    def _confirmed(self, older: KnownBuild, newer: KnownBuild, kind: Kind) -> Check | None:
        check = self._check(older, newer)
        return check if check and kind in kinds(check.comparison, self.threshold) else None

    def _check(self, older: KnownBuild, newer: KnownBuild) -> Check | None:
        if (older.id, newer.id) not in self.checks:
            raise Unmeasured(older, newer)
        return self.checks[older.id, newer.id]

    def _tell(self, life: Life, what: str, text: str, news: News | None = None) -> None:
        wanted = life.state in UNFIXED
        self.happenings.append(Happening(life, what, text, news if wanted else None))


def _order(build: KnownBuild) -> tuple[object, ...]:
    return build.order


def _shown(life: Life) -> str:
    return wording.harm(life.kind, life.evidence.comparison.ratio)


def _overlaps(life: Life, seen: Sighting) -> bool:
    if (life.baseline, life.candidate) == (seen.older, seen.newer):
        return True
    if life.fixed_in and life.fixed_in.order <= seen.newer.order:
        return False
    return life.baseline.order < seen.newer.order and seen.older.order < life.candidate.order


def _within(older: KnownBuild, newer: KnownBuild, outer: Sighting) -> bool:
    return outer.older.order <= older.order and newer.order <= outer.newer.order


def _uncovered(seen: Sighting, known: Sequence[Life]) -> Iterator[tuple[KnownBuild, KnownBuild]]:
    """The parts of the sighting's range that no known regression spans."""
    start = seen.older
    for life in sorted(known, key=lambda life: life.baseline.order):
        if start.order < life.baseline.order:
            yield start, life.baseline
        start = max(start, life.candidate, key=_order)
    if start.order < seen.newer.order:
        yield start, seen.newer
