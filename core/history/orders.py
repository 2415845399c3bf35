"""The filters and orders of a table of comparisons, which its page and its CSV share."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

from torchtrend.model.deltas import MARKS, mark_of, marks_of
from torchtrend.model.report import Comparison

Order = Literal["worst", "best", "added", "longest", "name"]

KEYS: dict[str, Callable[[Comparison], tuple[object, ...]]] = {
    "worst": lambda one: (_harm(one), one.rank),
    # The ratio of an `unsure` case may be anything, so it comes after those that have a verdict.
    "best": lambda one: (_unsure(one), one.ratio or math.inf),
    "added": lambda one: (_unsure(one), (one.baseline_seconds or 0) * (1 - (one.ratio or 1))),
    "longest": lambda one: (-(one.candidate_seconds or 0),),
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
    return one.ratio is None or (one.verdict == "unsure" and not one.regressed)
