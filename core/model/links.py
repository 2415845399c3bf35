"""A link: the one comparison that stands for a case between two builds, whatever runs had both."""

import math
from dataclasses import dataclass
from typing import Self

from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import Mark, mark_of_change
from torchtrend.model.metrics import METRICS

_OPPOSITES: dict[Mark, Mark] = {"slower": "faster", "worse": "faster", "faster": "slower"}


@dataclass(frozen=True)
class Link:
    """A link with its comparison, which has the history's names for its case and builds."""

    baseline_id: int
    candidate_id: int
    run: int
    revision: str
    is_delta: bool  # no link into the candidate comes from a nearer build
    comparison: Comparison

    def from_build(self, build_id: int) -> "Link":
        """Return the link with that one of its builds as the baseline."""
        if build_id == self.baseline_id:
            return self
        ends = self.candidate_id, self.baseline_id
        return Link(*ends, self.run, self.revision, False, self.comparison.mirrored())


@dataclass(frozen=True)
class Edge:
    """One metric between two builds, as chains add it up: a speed's log ratio, or an amount.

    Builds go by id. The 95 % interval reaches `below` and `above` the centre, perhaps without end.
    """

    baseline: int
    candidate: int
    centre: float
    below: float
    above: float
    mark: Mark | None = None  # only a comparison has one, and no sum or mean
    through: tuple[int, ...] = ()  # the builds between the comparisons that it is the sum of

    @classmethod
    def of_ratio(
        cls,
        ends: tuple[int, int],
        ratio: float,
        bounds: tuple[float | None, float | None],
        mark: Mark | None,
    ) -> Self:
        low, high = bounds
        below = math.log(ratio / low) if low else math.inf
        above = math.log(high / ratio) if high else math.inf
        return cls(*ends, math.log(ratio), below, above, mark)

    @classmethod
    def of_change(cls, ends: tuple[int, int], change: Change) -> Self:
        mark = mark_of_change(change)
        if METRICS[change.metric].is_speed:
            return cls.of_ratio(ends, change.ratio, (change.ratio_low, change.ratio_high), mark)
        below = math.inf if change.low is None else change.added - change.low
        above = math.inf if change.high is None else change.high - change.added
        return cls(*ends, change.added, below, above, mark)

    @property
    def radius(self) -> float:
        return max(self.below, self.above)

    def reversed(self) -> "Edge":
        mark = self.mark and _OPPOSITES.get(self.mark, self.mark)
        sizes = -self.centre, self.above, self.below
        return Edge(self.candidate, self.baseline, *sizes, mark, self.through[::-1])
