"""The marks that a comparison earns, and their counts in a cell of the heat map."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from torchtrend.model.changes import Change, Verdict
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS, Metric

# The worst first. A `broken` case ran in the baseline, and one that `fails` did not. `slower` and
# `faster` are said of the leading metric, and `worse` of any other.
Mark = Literal["broken", "differs", "slower", "worse", "faster", "unsure", "same", "fails"]
MARKS: tuple[Mark, ...] = get_args(Mark)
HARM_MARKS: tuple[Mark, ...] = ("broken", "differs", "slower", "worse")
TIME_MARKS: dict[Verdict, Literal["slower", "faster", "same", "unsure"]] = {
    "worse": "slower",
    "better": "faster",
    "same": "same",
    "unsure": "unsure",
}


@dataclass
class Tally:
    """The deltas of some cases between the same two builds. A case may have several marks."""

    cases: int = 0
    marks: Counter[Mark] = field(default_factory=Counter)
    worse_in: set[Metric] = field(default_factory=set)  # of those that are `worse`
    slowest: float = 1.0  # the largest ratio of those that are `slower`
    fastest: float = 1.0

    @property
    def shown_marks(self) -> list[Mark]:
        """Every harm, so that none hides another, or else the first mark."""
        marks = [mark for mark in MARKS if self.marks[mark]]
        return [mark for mark in marks if mark in HARM_MARKS] or marks[:1]

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.marks += other.marks
        self.worse_in |= other.worse_in
        self.slowest = max(self.slowest, other.slowest)
        self.fastest = min(self.fastest, other.fastest)


def untold_by_time(comparison: Comparison) -> list[Change]:
    """Return the changes for the worse that a verdict of `slower` on time does not stand for."""
    return [
        worse
        for worse in comparison.worse_changes
        if worse.metric != "time"
        and not (comparison.is_slower and METRICS[worse.metric].part_of_time)
    ]


def other_harms(comparison: Comparison) -> list[Change]:
    """Return the changes for the worse that the leading metric's mark does not stand for."""
    leading = comparison.leading
    if leading is None or leading.metric == "time":
        return untold_by_time(comparison)
    told = ("step", "time") if leading.is_worse else ()
    return [worse for worse in comparison.worse_changes if worse.metric not in told]


def mark_of_change(change: Change) -> Mark:
    """Return the mark of one metric. Less of any metric is marked as `faster`."""
    if change.is_worse:
        return "slower" if METRICS[change.metric].is_speed else "worse"
    if change.is_tolerated:
        return "unsure" if change.leaves_doubt else "same"
    return TIME_MARKS[change.verdict]


def marks_of(comparison: Comparison) -> tuple[Mark, ...]:
    """Return every mark that a comparison has earned, the worst first."""
    if comparison.failure:
        return ("broken" if comparison.newly_fails else "fails",)
    speed = mark_of_change(comparison.leading) if comparison.leading else "unsure"
    earned: list[tuple[Mark, bool]] = [
        ("differs", comparison.outputs == "differ"),
        ("worse", bool(comparison.piling_up)),
        ("slower", speed == "slower"),
        ("worse", bool(other_harms(comparison)) and not comparison.piling_up),
        ("faster", speed == "faster" and comparison.outputs != "differ"),
    ]
    return tuple(mark for mark, has in earned if has) or (speed,)


def mark_of(comparison: Comparison) -> Mark:
    return marks_of(comparison)[0]
