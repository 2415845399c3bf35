"""Runs and bisections, as they are read."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.documents import ChangeDocument, ComparisonDocument, DecisionDocument
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Measurement
from torchtrend.model.metrics import Metric
from torchtrend.model.testbeds import Testbed

State = Literal["queued", "running", "finished", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("queued", "running")


@dataclass(frozen=True)
class Summary:
    """The geometric mean of the ratios of the cases that both builds ran."""

    baseline: str
    candidate: str
    ratio: float | None
    low: float | None
    high: float | None
    cases: int
    left_out: int


@dataclass(frozen=True)
class Difference:
    """Something other than torch's own code that is not the same in two builds."""

    baseline: str
    candidate: str
    kind: Literal["library", "compiler", "default", "setting"]
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class BuildReport:
    name: str
    version: str | None = None
    git: str | None = None
    python: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    config: str | None = None
    error: str | None = None
    settings: dict[str, str] = field(default_factory=dict)  # by flag


@dataclass(frozen=True, kw_only=True)
class RunOverview:
    """A run without its results."""

    id: int
    state: State
    device: str
    testbed: Testbed | None
    builds: list[BuildReport]
    workloads: list[str]
    pool: str | None
    threshold: float
    confirms: int | None  # the run whose results this one measures again
    watch: int | None  # the watch that queued it
    progress: str | None
    error: str | None
    created_at: datetime
    finished_at: datetime | None
    seconds_left: float | None = None  # an estimate, once a worker has one
    share_done: float | None = None  # of its measuring, by the same estimate
    waiting: bool = False  # it has not ended, and no worker is measuring it
    bisection: int | None = None  # that it is a step of
    regression: int | None = None  # that it measures again
    imported: bool = False  # it came in a bundle
    command: str | None = None  # that was typed after `--`
    project: str | None = None  # the name of that command's folder


@dataclass(frozen=True, kw_only=True)
class ListedRun(RunOverview):
    """An item of `GET /api/v1/runs`."""

    decision: DecisionDocument | None  # None until it has ended


@dataclass(frozen=True, kw_only=True)
class _Results(RunOverview):
    cases: int  # how many the run selected
    notes: list[str]
    summaries: list[Summary]
    differences: list[Difference]
    findings: list[Finding]
    measurements: list[Measurement]


@dataclass(frozen=True, kw_only=True)
class Report(_Results):
    """A run with its results."""

    decision: Decision
    comparisons: list[Comparison]  # the worst first


@dataclass(frozen=True, kw_only=True)
class ReportDocument(_Results):
    """The document that `compare --json` and `GET /api/v1/runs/{id}` give."""

    decision: DecisionDocument
    comparisons: list[ComparisonDocument]


@dataclass(frozen=True)
class BisectionStep:
    """One build, measured against the good one."""

    build: str
    run: int
    outcome: Literal["good", "bad", "skipped", "measuring"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None  # why it was skipped
    change: ChangeDocument | None = None  # where it is not time that is followed
    of_reproducer: bool = False  # one op stood in for the case, so it only guided the search


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """The document that `bisect --json` and `GET /api/v1/bisections/{id}` give."""

    id: int
    state: State
    good: str
    bad: str
    case: str | None = None
    metric: Metric | None = None  # that is followed
    last_good: str | None = None
    first_bad: str | None = None
    skipped: list[str] = field(default_factory=list)  # between the two, so any may be the first
    several_steps: bool = False
    cause: str | None = None
    message: str
    steps: list[BisectionStep]
