"""A delta: how a case changed from the build before. The heat map is made of these."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from torchtrend.model.changes import Change, Verdict
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS

# The worst first. A `broken` case ran in the build before, and one that `fails` did not.
# One that is `worse` is so in another metric than time.
Mark = Literal["broken", "differs", "slower", "worse", "faster", "unsure", "same", "fails"]
MARKS: tuple[Mark, ...] = get_args(Mark)
TIME_MARKS: dict[Verdict, Literal["slower", "faster", "same", "unsure"]] = {
    "worse": "slower",
    "better": "faster",
    "same": "same",
    "unsure": "unsure",
}


@dataclass(frozen=True)
class Delta:
    baseline_id: int
    mark: Mark
    ratio: float | None = None
    chained: bool = False  # worked out through other builds, not compared directly


@dataclass
class Tally:
    """The deltas of some cases into one build."""

    marks: Counter[Mark] = field(default_factory=Counter)
    baselines: Counter[int] = field(default_factory=Counter)
    slowest: float = 1.0  # the largest ratio of those that are `slower`
    fastest: float = 1.0

    @property
    def mark(self) -> Mark:
        return next(mark for mark in MARKS if self.marks[mark])

    def add(self, delta: Delta, cases: int = 1) -> None:
        self.marks[delta.mark] += cases
        self.baselines[delta.baseline_id] += cases
        if delta.mark == "slower":
            self.slowest = max(self.slowest, delta.ratio or 1)
        if delta.mark == "faster":
            self.fastest = min(self.fastest, delta.ratio or 1)


def untold_by_time(comparison: Comparison) -> list[Change]:
    """Return the changes for the worse that a verdict of `slower` does not stand for."""
    return [
        worse
        for worse in comparison.worse_changes
        if worse.metric != "time"
        and not (comparison.is_slower and METRICS[worse.metric].part_of_time)
    ]


def marks_of(comparison: Comparison) -> tuple[Mark, ...]:
    """Return every mark that a comparison has earned, the worst first."""
    if comparison.failure:
        return ("broken" if comparison.newly_fails else "fails",)
    time_mark = TIME_MARKS[comparison.time_verdict]
    if (time := comparison.time) and time.is_tolerated:
        time_mark = "unsure" if time.leaves_doubt else "same"
    earned: list[tuple[Mark, bool]] = [
        ("differs", comparison.outputs == "differ"),
        ("worse", bool(comparison.piling_up)),
        ("slower", comparison.is_slower),
        ("worse", bool(untold_by_time(comparison)) and not comparison.piling_up),
        ("faster", time_mark == "faster" and comparison.outputs != "differ"),
    ]
    return tuple(mark for mark, has in earned if has) or (time_mark,)


def mark_of(comparison: Comparison) -> Mark:
    return marks_of(comparison)[0]
