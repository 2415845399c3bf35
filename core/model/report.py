"""The document that `compare --json` and `GET /api/v1/runs/{id}` give."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from torchtrend.model.causes import Attempt, Minimal, NativeChange, OpChange, Remedy
from torchtrend.model.measurements import Measurement, Outputs
from torchtrend.model.metrics import METRICS, MetricChange, MetricOrTime
from torchtrend.model.programs import ProgramRun
from torchtrend.model.testbeds import Testbed

State = Literal["queued", "running", "finished", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("queued", "running")
Verdict = Literal["slower", "faster", "same", "unsure", "unsupported", "error"]
Answer = Literal["safe", "not_safe", "unknown"]
FindingKind = Literal[
    "faster_variant",
    "variants_disagree",
    "cliff",
    "hidden_sync",
    "slow_first_call",
    "recompiles",
    "held_heap",
]


@dataclass(frozen=True)
class PhaseChange:
    """On CUDA the seconds are the device's, so that waiting is not charged to the phase."""

    phase: str
    baseline_seconds: float
    candidate_seconds: float
    baseline_host_seconds: float | None = None
    candidate_host_seconds: float | None = None


@dataclass(frozen=True)
class Comparison:
    case: str
    workload: str
    baseline: str
    candidate: str
    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None  # why the verdict is `unsure`
    rounds: int = 0
    op: str | None = None
    family: str | None = None
    baseline_seconds: float | None = None
    candidate_seconds: float | None = None
    baseline_host_seconds: float | None = None
    candidate_host_seconds: float | None = None
    baseline_device_seconds: float | None = None
    candidate_device_seconds: float | None = None
    baseline_first_call_seconds: float | None = None
    candidate_first_call_seconds: float | None = None
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    memory_grew: bool = False
    outputs: Outputs = "unchecked"
    error: str | None = None  # the reason, then the traceback
    newly_fails: bool = False
    phases: list[PhaseChange] = field(default_factory=list)
    ops: list[OpChange] = field(default_factory=list)
    unexplained_seconds: float | None = None  # of the time added, what no op accounts for
    cause: str | None = None
    threshold: float | None = None  # that the verdict was reached with
    took_turns: bool = True  # false where memory held only one of the builds at a time
    screened: bool = False  # only a large change was looked for: `low` and `high` are its bounds
    difference: str | None = None  # how the results differ, from the baseline to the candidate
    metrics: list[MetricChange] = field(default_factory=list)
    program: ProgramRun | None = None
    doubt: str | None = None  # why its times cannot clear the candidate
    hidden_loss: str | None = None  # the case is not slower, but the first of `ops` is
    native: list[NativeChange] = field(default_factory=list)  # by time added
    native_op: str | None = None  # that was sampled by itself; else all of the case was
    native_missing: str | None = None  # why there are none
    commits: str | None = None  # a link to those between the two builds
    minimal: Minimal | None = None
    minimal_missing: str | None = None  # why there is none
    remedies: list[Remedy] = field(default_factory=list)  # the best first
    tried: list[Attempt] = field(default_factory=list)
    used_by: list[str] = field(default_factory=list)  # the team's own cases that use its op

    def metric(self, name: str) -> MetricChange | None:
        return next((one for one in self.metrics if one.metric == name), None)

    @property
    def worse(self) -> list[MetricChange]:
        return [one for one in self.metrics if one.verdict == "worse"]

    @property
    def piling_up(self) -> list[MetricChange]:
        """New leaks and drift."""
        return [one for one in self.worse if METRICS[one.metric].piles_up]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.baseline, self.candidate

    @property
    def is_slower(self) -> bool:
        """An `unsure` one is too, where its whole interval lies above the threshold."""
        above = self.threshold is not None and (self.low or 0) > 1 + self.threshold
        return self.verdict == "slower" or (self.verdict == "unsure" and above)

    @property
    def regressed(self) -> bool:
        return self.is_slower or self.newly_fails or self.outputs == "differ" or bool(self.worse)

    @property
    def blamed_op(self) -> str | None:
        """The one that `cause` names."""
        return next((op.op for op in self.ops[:1] if (self.cause or "").startswith(op.op)), None)

    @property
    def losing_op(self) -> OpChange | None:
        """The one that is blamed, or whose loss is hidden."""
        return self.ops[0] if self.ops and (self.blamed_op or self.hidden_loss) else None

    @property
    def notable(self) -> bool:
        """Worth a row even in a long report. `unsure` is, where its interval leaves out 1."""
        moved = self.verdict == "unsure" and not (self.low or 0) <= 1 <= (self.high or math.inf)
        moved |= any(one.notable for one in self.metrics) or bool(self.hidden_loss)
        return self.verdict not in ("same", "unsure") or moved or self.regressed or self.memory_grew

    @property
    def rank(self) -> tuple[bool, bool, int, float, str]:
        """Sorts the worst regression first, after those that touch the team's own code."""
        order = ["slower", "error", "faster", "unsure", "unsupported", "same"].index(self.verdict)
        order = -1 if self.piling_up else 0 if self.is_slower else order
        size = self.low if self.is_slower and self.verdict == "unsure" else self.ratio
        return not self.regressed, not self.used_by, order, -abs(math.log(size or 1)), self.case


@dataclass(frozen=True)
class Decision:
    """Whether it is safe to move from the baseline to the last build."""

    answer: Answer
    sentence: str
    last_good: str | None = None  # the last build that is safe against the baseline


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    case: str
    build: str
    message: str
    variant: str | None = field(default=None, kw_only=True)  # the faster one
    code: str | None = field(default=None, kw_only=True)  # its source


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
    waiting: bool = False  # it has not ended, and no worker is measuring it
    bisection: int | None = None  # that it is a step of
    regression: int | None = None  # that it measures again


@dataclass(frozen=True, kw_only=True)
class Report(RunOverview):
    decision: Decision
    cases: int  # how many the run selected
    notes: list[str]
    summaries: list[Summary]
    comparisons: list[Comparison]
    differences: list[Difference]
    findings: list[Finding]
    measurements: list[Measurement]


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
    change: MetricChange | None = None  # where it is not time that is followed


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """The document that `bisect --json` and `GET /api/v1/bisections/{id}` give."""

    id: int
    state: State
    good: str
    bad: str
    case: str | None = None
    metric: MetricOrTime | None = None  # that is followed
    last_good: str | None = None
    first_bad: str | None = None
    skipped: list[str] = field(default_factory=list)  # between the two, so any may be the first
    several_steps: bool = False
    cause: str | None = None
    message: str
    steps: list[BisectionStep]
