"""From the passes of a loop that ran to the cost of all that a plain run makes.

A cost is a sum of things that passes add to, such as seconds and steps. Passes in which a rare
condition fired are kept apart from the ordinary ones, and each kind counts at its own rate.
"""

from __future__ import annotations

from typing import Any, Callable, Dict, FrozenSet

Cost = Dict[Any, float]
Kind = FrozenSet[Any]  # the conditions that fired in a pass

SECONDS, STEPS, IN_STEPS, EVALUATIONS = "seconds", "steps", "in_steps", "evaluations"
PASSES = "passes"  # a part's figures have the keys (part, SECONDS) and (part, PASSES)
ORDINARY: Kind = frozenset()


def add(cost: Cost, other: Cost, times: float = 1) -> Cost:
    """Return `cost` plus so many times the other."""
    return {**cost, **{key: cost.get(key, 0) + times * value for key, value in other.items()}}


class Sample:
    """Some passes and their cost together."""

    def __init__(self, count: int = 0, cost: Cost | None = None) -> None:
        self.count, self.cost = count, cost or {}

    def plus(self, other: Sample, times: int = 1) -> Sample:
        return Sample(self.count + times * other.count, add(self.cost, other.cost, times))

    @property
    def mean(self) -> Cost:
        return add({}, self.cost, 1 / self.count)


class Passes:
    """The passes of one visit that were not ordinary."""

    def __init__(self) -> None:
        self.settled: dict[Kind, Sample] = {}
        self.novel: dict[Kind, Sample] = {}  # these did something for the first time

    def add(self, kind: Kind, cost: Cost, is_novel: bool) -> None:
        samples = self.novel if is_novel else self.settled
        samples[kind] = samples.get(kind, Sample()).plus(Sample(1, cost))

    def regrouped(self, is_rare: Callable[[Any], bool]) -> Passes:
        """Return the passes by their rare conditions alone. One that has none is ordinary."""
        passes = Passes()
        for old, new in [(self.settled, passes.settled), (self.novel, passes.novel)]:
            for kind, sample in old.items():
                rare = frozenset(filter(is_rare, kind))
                new[rare] = new.get(rare, Sample()).plus(sample)
        passes.settled.pop(ORDINARY, None)
        return passes

    def count(self) -> int:
        return sum(sample.count for sample in [*self.settled.values(), *self.novel.values()])

    def ordinary(self, whole: Sample) -> Cost:
        """Return the cost of an ordinary pass, or where there was none, of the nearest to one."""
        rest = whole
        for sample in [*self.settled.values(), *self.novel.values()]:
            rest = rest.plus(sample, -1)
        if rest.count:
            return rest.mean
        nearest = min(self.settled.items(), key=lambda item: len(item[0]), default=None)
        return (nearest[1] if nearest else self.novel.get(ORDINARY, whole)).mean

    def excesses(self, ordinary: Cost) -> dict[Kind, Cost]:
        """Return what each kind adds to an ordinary pass, beyond what the kinds within it add."""
        excesses: dict[Kind, Cost] = {}
        for kind in sorted({*self.settled, *self.novel} - {ORDINARY}, key=len):
            excess = add((self.settled.get(kind) or self.novel[kind]).mean, ordinary, -1)
            for smaller in [other for other in excesses if other < kind]:
                excess = add(excess, excesses[smaller], -1)
            excesses[kind] = excess
        return excesses

    def count_with(self, kind: Kind) -> int:
        """Return the number of passes in which all those conditions fired."""
        samples = [*self.settled.items(), *self.novel.items()]
        return sum(sample.count for other, sample in samples if kind <= other)

    def surplus(self, kind: Kind) -> Cost:
        """Return what the first pass of a kind cost beyond a later one."""
        if kind not in self.novel or kind not in self.settled:
            return {}
        return add(self.novel[kind].cost, self.settled[kind].mean, -self.novel[kind].count)
