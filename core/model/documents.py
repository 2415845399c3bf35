"""The documented JSON of results. `formatting.documents` writes it, and no code reads it."""

from dataclasses import dataclass
from typing import Literal

from torchtrend.model.causes import Attempt, Minimal, NativeChange, OpChange, RelatedChange, Remedy
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import PhaseChange
from torchtrend.model.decisions import Answer
from torchtrend.model.programs import ProgramRun
from torchtrend.model.results import Outputs, ResultCheck
from torchtrend.model.warnings import ProgramWarning

TimeVerdict = Literal["slower", "faster", "same", "unsure", "unsupported", "error"]


@dataclass(frozen=True, kw_only=True)
class ChangeDocument(Change):
    unit: str
    tolerated: bool = False  # it has worsened, but by less than its limit
    cause: str | None = None


@dataclass(frozen=True, kw_only=True)
class ComparisonDocument:
    case: str
    workload: str
    baseline: str
    candidate: str
    verdict: TimeVerdict
    summary: str  # every harm and gain, in the words of the tables
    tolerated: bool  # it is slower, but by less than its limit
    ratio: float | None
    low: float | None
    high: float | None
    reason: str | None  # why the verdict is `unsure`
    doubt: str | None  # why its times cannot clear a build
    rounds: int
    op: str | None
    family: str | None
    baseline_seconds: float | None
    candidate_seconds: float | None
    baseline_host_seconds: float | None
    candidate_host_seconds: float | None
    baseline_device_seconds: float | None
    candidate_device_seconds: float | None
    outputs: Outputs
    error: str | None  # the reason, then the traceback
    newly_fails: bool
    phases: list[PhaseChange]
    ops: list[OpChange]
    unexplained_seconds: float | None
    cause: str | None
    threshold: float
    took_turns: bool
    screened: bool
    difference: str | None
    results: ResultCheck
    warnings: list[ProgramWarning]
    metrics: list[ChangeDocument]  # all but time
    program: ProgramRun | None
    hidden_loss: str | None
    native: list[NativeChange]
    native_op: str | None
    native_missing: str | None
    related: list[RelatedChange]
    commits: str | None
    minimal: Minimal | None
    minimal_missing: str | None
    remedies: list[Remedy]
    tried: list[Attempt]
    used_by: list[str]


@dataclass(frozen=True)
class DecisionDocument:
    answer: Answer
    sentence: str
    last_good: str | None
