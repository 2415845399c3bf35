"""Whether it is safe to move from one build to another, with the reasons as data."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.advice import Advice
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.metrics import Metric

Answer = Literal["safe", "not_safe", "unknown"]
GapKind = Literal[
    "queued",
    "waiting",
    "running",
    "cancelled",
    "failed",
    "partly_failed",
    "disk_full",
    "unusable_build",
    "unreadable_file",
    "unreadable_runs",
]


@dataclass(frozen=True)
class Harm:
    """The cases that have got worse in one way."""

    kind: Kind
    cases: int
    worst: Change | None  # None for a failure, and for other results


@dataclass(frozen=True)
class Doubt:
    """The cases that show no harm, and are not cleared, for one reason."""

    kind: Literal["unsure", "screened", "uncompared", "unreached", "results"]
    cases: int
    metric: Metric = "time"
    bound: float | None = None  # the highest ratio that their intervals allow
    suspected: float | None = None  # a high ratio that has no interval yet


@dataclass(frozen=True)
class Gap:
    """Evidence that a run lacks, whatever its comparisons say."""

    kind: GapKind
    build: str | None = None  # that could not be used
    among_runs: bool = False  # the decision rests on several runs, and this is a gap of one
    reason: str | None = None  # why the build could not be used


@dataclass(frozen=True, kw_only=True)
class Decision:
    answer: Answer
    baseline: str
    candidate: str
    cases: int  # that were selected
    only_case: str | None = None  # its name, where there is just one
    program: Comparison | None = None  # of that one case, where it is a program
    harms: list[Harm] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    bound: float = 1.0  # the highest ratio of a speed that any interval allows
    screened_cases: int = 0  # in which only a large change of another metric would have shown
    quick_tests: int = 0  # that were each only screened, and are cleared together
    quick_tests_bound: float = 1.0  # the highest ratio that the interval of their mean allows
    last_good: str | None = None  # the last build that is safe against the baseline
    advice: Advice | None = None  # where every case failed, and all for one cause
    # The next three cover every pair of builds that a run reports, and not only these two.
    timed_cases: int = 0
    regressed_cases: int = 0
    is_complete: bool = False  # every selected file, case and build got a comparison
