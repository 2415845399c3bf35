"""The filters and orders of a table of comparisons, which its page and its CSV share."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import MARKS, mark_of, marks_of

Order = Literal["worst", "best", "added", "longest", "name"]

KEYS: dict[str, Callable[[Comparison], tuple[object, ...]]] = {
    "worst": lambda c: (not c.regressed, not c.own, _harm(c), c.rank),
    # The ratio of an `unsure` case may be anything, so it comes after those that have a verdict.
    "best": lambda comparison: (_unsure(comparison), _ratio(comparison)),
    "added": lambda c: (_unsure(c), -c.time.added if c.time else 0),
    "longest": lambda comparison: (-(comparison.seconds[1] or 0),),
    "name": lambda comparison: (comparison.case,),
}


def filter_and_sort(
    comparisons: Iterable[Comparison], mark: str | None, order: str | None
) -> list[Comparison]:
    passed = (comparison for comparison in comparisons if not mark or mark in marks_of(comparison))
    return sorted(passed, key=KEYS.get(order or "", KEYS["worst"]))


def _harm(comparison: Comparison) -> int:
    """Return the place of a case's worst mark. Leaks and drift go with what is slower."""
    place = MARKS.index(mark_of(comparison)) if comparison.regressed else len(MARKS)
    return min(place, MARKS.index("slower")) if comparison.piling_up else place


def _ratio(comparison: Comparison) -> float:
    return comparison.leading.ratio if comparison.leading else math.inf


def _unsure(comparison: Comparison) -> bool:
    return not comparison.time or mark_of(comparison) == "unsure"
