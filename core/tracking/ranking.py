"""Which of several builds runs some cases fastest."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from torchtrend.model.deltas import Delta

TIE = 1.01  # of builds this close to the fastest, the newest is the one to take
DOUBT = 1.02  # a build is not called the best if, unsure deltas included, another beats it by this

# By build: the log of its time by the deltas that have a verdict, and by the unsure ones too.
Levels = dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Ranking:
    ratios: dict[int, float]  # by build: the geometric mean of its times over the fastest's
    failing: Counter[int]  # by build: cases that do not run in it
    cases: int  # that all of these builds ran
    unsure: int  # of those, how many have a delta that got no verdict
    best: int | None  # None where unsure deltas could decide it


def rank_builds(
    builds: Sequence[int],
    cases: Iterable[Mapping[int, Delta]],
    around: int,
    direct: tuple[int, int, float] | None = None,
) -> Ranking | None:
    """Rank the builds (oldest first) that half the cases join to `around`.

    Only a delta with a verdict counts as a change, so noise neither adds up nor picks a winner.
    `direct` is two builds and their ratio as they were measured together, which outranks the steps.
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
    means = [{b: fmean(levels[b][side] for levels, _ in common) for b in shown} for side in (0, 1)]
    ratios = _ratios(means[0], direct)
    seeming = _ratios({b: math.log(ratios[b]) + means[1][b] - means[0][b] for b in shown}, None)
    unsure, best = sum(unsure for _, unsure in common), _best(ratios, failing)
    doubted = seeming[best] > seeming[_best(seeming, failing)] * DOUBT or unsure > len(common) / 2
    return Ranking(ratios, failing, len(common), unsure, None if doubted else best)


def _ratios(means: Mapping[int, float], direct: tuple[int, int, float] | None) -> dict[int, float]:
    """Return each build's time over the fastest's, corrected by a `direct` comparison."""
    order, moved = list(means), dict(means)
    if direct and direct[0] in means and direct[1] in means:
        baseline, candidate, ratio = direct
        lacking = math.log(ratio) - (means[candidate] - means[baseline])
        newer = max(baseline, candidate, key=order.index)
        for build in order[order.index(newer) :]:
            moved[build] += lacking if newer == candidate else -lacking
    return {build: math.exp(mean - min(moved.values())) for build, mean in moved.items()}


def _best(ratios: Mapping[int, float], failing: Counter[int]) -> int:
    """Return the fastest of the builds in which the fewest cases fail."""
    fewest = min(failing[build] for build in ratios)
    sound = {build: ratio for build, ratio in ratios.items() if failing[build] == fewest}
    return [build for build, ratio in sound.items() if ratio <= min(sound.values()) * TIE][-1]


def _failures(deltas: Mapping[int, Delta]) -> set[int]:
    """Return the builds in which a case fails, or none if it is not seen to run anywhere."""
    failed = {build: delta for build, delta in deltas.items() if delta.mark in ("broken", "fails")}
    if all(delta.mark == "fails" for delta in deltas.values()):
        return set()
    return {*failed, *(delta.baseline_id for delta in failed.values() if delta.mark == "fails")}


def _levels(builds: Sequence[int], deltas: Mapping[int, Delta], around: int) -> Levels:
    first, levels = dict[int, int](), Levels()  # `first` is the first build of each one's segment
    for build in builds:
        if (delta := deltas.get(build)) and delta.ratio:
            first[build] = first.setdefault(delta.baseline_id, delta.baseline_id)
            sure, seeming = levels.setdefault(delta.baseline_id, (0.0, 0.0))
            size = 0.0 if delta.mark == "same" else math.log(delta.ratio)
            levels[build] = sure + (0.0 if delta.mark == "unsure" else size), seeming + size
    return {build: level for build, level in levels.items() if first[build] == first.get(around)}
