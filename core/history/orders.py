"""The filters and orders of a table of comparisons, which its page and its CSV share."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import MARKS, mark_of, marks_of

Order = Literal["worst", "best", "added", "longest", "name"]

KEYS: dict[str, Callable[[Comparison], tuple[object, ...]]] = {
    "worst": lambda one: (_harm(one), one.rank),
    # The ratio of an `unsure` case may be anything, so it comes after those that have a verdict.
    "best": lambda one: (_unsure(one), one.ratio or math.inf),
    "added": lambda one: (_unsure(one), -one.time.added if one.time else 0),
    "longest": lambda one: (-(one.seconds[1] or 0),),
    "name": lambda one: (one.case,),
}


def arranged(found: Iterable[Comparison], mark: str | None, order: str | None) -> list[Comparison]:
    passed = (one for one in found if not mark or mark in marks_of(one))
    return sorted(passed, key=KEYS.get(order or "", KEYS["worst"]))


def _harm(one: Comparison) -> int:
    """What piles up goes with what is slower, and its rank puts it first."""
    place = MARKS.index(mark_of(one)) if one.regressed else len(MARKS)
    return min(place, MARKS.index("slower")) if one.piling_up else place


def _unsure(one: Comparison) -> bool:
    return one.time is None or (one.time.verdict == "unsure" and not one.regressed)
