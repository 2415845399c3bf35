"""Which of several builds runs some cases fastest."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from torchtrend.steps import Step

TIE = 1.01  # of builds this close to the fastest, the newest is the one to take


@dataclass(frozen=True)
class Standings:
    ratios: dict[int, float]  # by build: the geometric mean of its times over the fastest's
    failing: Counter[int]  # by build: cases that do not run in it
    cases: int  # that all of these builds ran
    unsure: int  # of those, how many have a step that got no verdict

    @property
    def best(self) -> int:
        """Of those in which the fewest cases fail."""
        fewest = min(self.failing[build] for build in self.ratios)
        sound = {b: ratio for b, ratio in self.ratios.items() if self.failing[b] == fewest}
        return [build for build, ratio in sound.items() if ratio <= min(sound.values()) * TIE][-1]


def standings(
    builds: Sequence[int], cases: Iterable[Mapping[int, Step]], around: int
) -> Standings | None:
    """Among the builds (oldest first) that half the cases join to `around`.

    Only a step with a verdict counts as a change, so noise neither adds up nor picks a winner.
    """
    joined, failing = [], Counter[int]()
    for steps in cases:
        failing.update(_failures(steps))
        if len(levels := _levels(builds, steps, around)) > 1:
            joined.append((levels, any(step.mark == "unsure" for step in steps.values())))
    cover = Counter(build for levels, _ in joined for build in levels)
    shown = [build for build in builds if cover[build] and cover[build] >= len(joined) / 2]
    common = [(levels, unsure) for levels, unsure in joined if all(b in levels for b in shown)]
    if len(shown) < 2 or not common:
        return None
    means = {build: fmean(levels[build] for levels, _ in common) for build in shown}
    ratios = {build: math.exp(mean - min(means.values())) for build, mean in means.items()}
    return Standings(ratios, failing, len(common), sum(unsure for _, unsure in common))


def _failures(steps: Mapping[int, Step]) -> set[int]:
    """A case that is not seen to run anywhere speaks against no build."""
    failed = {build: step for build, step in steps.items() if step.mark in ("broken", "fails")}
    if all(step.mark == "fails" for step in steps.values()):
        return set()
    return {*failed, *(step.baseline_id for step in failed.values() if step.mark == "fails")}


def _levels(builds: Sequence[int], steps: Mapping[int, Step], around: int) -> dict[int, float]:
    found: dict[int, tuple[int, float]] = {}  # the first build of its segment, and its level
    for build in builds:
        if (step := steps.get(build)) and step.ratio:
            first, level = found.setdefault(step.baseline_id, (step.baseline_id, 0.0))
            changed = step.mark in ("slower", "faster")
            found[build] = first, level + math.log(step.ratio) * changed
    segment = found.get(around, (None, 0))[0]
    return {build: level for build, (first, level) in found.items() if first == segment}
