"""Which of several builds runs some cases fastest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from torchtrend.tracking.chains import Chain

TIE = 1.01  # of builds this close to the fastest, the newest is the one to take
DOUBT = 1.02  # a build is not called the best if, unsure changes included, another beats it by this


@dataclass(frozen=True)
class Place:
    """One build against the baseline. Its ratios are geometric means over its cases."""

    cases: int  # that comparisons join to the baseline
    failing: int = 0
    chained: int = 0  # cases that were never measured beside the baseline
    slower: int = 0  # cases that their verdicts make slower
    unsure: int = 0
    ratio: float = 1.0
    by_verdicts: float = 1.0  # where only `slower` and `faster` count as a change
    with_unsure: float = 1.0  # where `unsure` does too

    @property
    def has_moved(self) -> bool:
        """True if verdicts bear out the direction of the ratio."""
        both = self.ratio, self.by_verdicts
        return min(both) > TIE or max(both) < 1 / TIE


@dataclass(frozen=True)
class Ranking:
    places: dict[int, Place]  # by build, oldest first
    cases: int  # only a build that has them all is ranked
    best: int | None  # None where unsure changes could decide it

    @property
    def best_is_fastest(self) -> bool:
        """False if the best build is so only because faster ones run fewer of the cases."""
        ratios = [place.by_verdicts for place in self.places.values() if place.cases == self.cases]
        return self.best is not None and self.places[self.best].by_verdicts <= min(ratios) * TIE


def rank_builds(
    builds: Sequence[int], chains: Sequence[Chain], baseline: int, failing: Mapping[int, int]
) -> Ranking | None:
    """Set builds, oldest first, against the baseline. Return None if none is joined to it.

    Only a change with a verdict counts for the best, so noise neither adds up nor picks a winner.
    """
    places = {build: _place(chains, baseline, build, failing.get(build, 0)) for build in builds}
    places = {build: place for build, place in places.items() if place.cases}
    ranked = {build: place for build, place in places.items() if place.cases == len(chains)}
    if len(ranked) < 2:
        return None
    fewest = min(place.failing for place in ranked.values())
    sound = {build: place for build, place in ranked.items() if place.failing == fewest}
    fastest = min(place.by_verdicts for place in sound.values())
    best = [build for build, place in sound.items() if place.by_verdicts <= fastest * TIE][-1]
    rival = min(place.with_unsure for place in sound.values())
    is_doubted = sound[best].with_unsure > rival * DOUBT or sound[best].unsure > len(chains) / 2
    return Ranking(places, len(chains), None if is_doubted else best)


def _place(chains: Sequence[Chain], baseline: int, build: int, failing: int) -> Place:
    ways = [way for chain in chains if (way := chain.way(baseline, build)) is not None]
    if not ways:
        return Place(0, failing)

    def sums(*left_out: str) -> list[float]:
        return [sum(edge.centre for edge in way if edge.mark not in left_out) for way in ways]

    judged = sums("same", "unsure")
    return Place(
        cases=len(ways),
        failing=failing,
        chained=sum(len(way) > 1 for way in ways),
        slower=sum(size > math.log(TIE) for size in judged),
        unsure=sum(any(edge.mark == "unsure" for edge in way) for way in ways),
        ratio=math.exp(fmean(sums())),
        by_verdicts=math.exp(fmean(judged)),
        with_unsure=math.exp(fmean(sums("same"))),
    )
