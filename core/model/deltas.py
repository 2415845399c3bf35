"""A delta: how a case changed from the build before. The heat map is made of these."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from torchtrend.model.report import Comparison

# The worst first. A `broken` case ran in the build before, and one that `fails` did not.
# One that is `worse` is so in another metric than time.
Mark = Literal["broken", "differs", "slower", "worse", "faster", "unsure", "same", "fails"]
MARKS: tuple[Mark, ...] = get_args(Mark)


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


def marks_of(comparison: Comparison) -> tuple[Mark, ...]:
    """The worst first. A case that is worse in another way also has its change in time."""
    if comparison.verdict == "error" or comparison.verdict == "unsupported":
        return ("broken" if comparison.newly_fails else "fails",)
    timed = "slower" if comparison.is_slower else comparison.verdict
    shown: list[tuple[Mark, bool]] = [
        ("differs", comparison.outputs == "differ"),
        ("worse", bool(comparison.piling_up)),
        ("slower", timed == "slower"),
        ("worse", bool(comparison.worse) and not comparison.piling_up),
        ("faster", timed == "faster"),
    ]
    return tuple(mark for mark, has in shown if has) or (timed,)


def mark_of(comparison: Comparison) -> Mark:
    return marks_of(comparison)[0]
