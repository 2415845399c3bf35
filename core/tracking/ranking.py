"""Which of several builds runs some cases fastest."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from torchtrend.model.deltas import Delta

TIE = 1.01  # of builds this close to the fastest, the newest is the one to take


@dataclass(frozen=True)
class Ranking:
    ratios: dict[int, float]  # by build: the geometric mean of its times over the fastest's
    failing: Counter[int]  # by build: cases that do not run in it
    cases: int  # that all of these builds ran
    unsure: int  # of those, how many have a delta that got no verdict

    @property
    def best(self) -> int:
        """Of those in which the fewest cases fail."""
        fewest = min(self.failing[build] for build in self.ratios)
        sound = {b: ratio for b, ratio in self.ratios.items() if self.failing[b] == fewest}
        return [build for build, ratio in sound.items() if ratio <= min(sound.values()) * TIE][-1]


def rank_builds(
    builds: Sequence[int], cases: Iterable[Mapping[int, Delta]], around: int
) -> Ranking | None:
    """Among the builds (oldest first) that half the cases join to `around`.

    Only a delta with a verdict counts as a change, so noise neither adds up nor picks a winner.
    """
    joined, failing = [], Counter[int]()
    for deltas in cases:
        failing.update(_failures(deltas))
        if len(levels := _levels(builds, deltas, around)) > 1:
            joined.append((levels, any(delta.mark == "unsure" for delta in deltas.values())))
    cover = Counter(build for levels, _ in joined for build in levels)
    shown = [build for build in builds if cover[build] and cover[build] >= len(joined) / 2]
    common = [(levels, unsure) for levels, unsure in joined if all(b in levels for b in shown)]
    if len(shown) < 2 or not common:
        return None
    means = {build: fmean(levels[build] for levels, _ in common) for build in shown}
    ratios = {build: math.exp(mean - min(means.values())) for build, mean in means.items()}
    return Ranking(ratios, failing, len(common), sum(unsure for _, unsure in common))


def _failures(deltas: Mapping[int, Delta]) -> set[int]:
    """A case that is not seen to run anywhere speaks against no build."""
    failed = {build: delta for build, delta in deltas.items() if delta.mark in ("broken", "fails")}
    if all(delta.mark == "fails" for delta in deltas.values()):
        return set()
    return {*failed, *(delta.baseline_id for delta in failed.values() if delta.mark == "fails")}


def _levels(builds: Sequence[int], deltas: Mapping[int, Delta], around: int) -> dict[int, float]:
    found: dict[int, tuple[int, float]] = {}  # the first build of its segment, and its level
    for build in builds:
        if (delta := deltas.get(build)) and delta.ratio:
            first, level = found.setdefault(delta.baseline_id, (delta.baseline_id, 0.0))
            changed = delta.mark in ("slower", "faster")
            found[build] = first, level + math.log(delta.ratio) * changed
    segment = found.get(around, (None, 0))[0]
    return {build: level for build, (first, level) in found.items() if first == segment}
