"""Why a case got worse, and what can be done about it."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from torchtrend.model.compilations import Stage
from torchtrend.model.op_calls import OpCall
from torchtrend.model.programs import Part, Wait
from torchtrend.model.results import Outputs

COMMITS_URL = "https://github.com/pytorch/pytorch/compare/"
ON_THE_CARD = "CUDA kernel"  # stands for the library of a kernel
COLLECTIVE = r"c10d|^nccl:|^gloo:"  # in the names of the ops by which ranks exchange tensors

# What it takes to meet a loss: any call, a shape not seen before, or several threads.
Trigger = Literal["call", "shape", "threads"]


@dataclass(frozen=True)
class OpChange:
    """Time per call of the case that is spent in the op itself, not in ops that it calls."""

    op: str
    baseline_seconds: float
    candidate_seconds: float
    baseline_calls: float = 0
    candidate_calls: float = 0
    change: Literal["appeared", "vanished"] | None = None
    inside: str | None = None  # the outermost op that called it
    shapes: list[str] = field(default_factory=list)  # those that added most come first
    baseline_kernels: list[str] = field(default_factory=list)
    candidate_kernels: list[str] = field(default_factory=list)
    source: str | None = None  # the user's line at which it changed most: "src/model.py:41"
    other_sources: list[str] = field(default_factory=list)  # where that line does not hold most
    module: str | None = None  # "Net.blocks.3.mlp", with * for an index that varies
    backward: bool = False  # it runs in the backward pass, and `source` is its forward line
    share: float | None = None  # of the time lost, before any gain in other ops is taken off
    replaces: str | None = None  # its name in the baseline, where that was another

    @property
    def added_seconds(self) -> float:
        return self.candidate_seconds - self.baseline_seconds

    @property
    def is_collective(self) -> bool:
        return bool(re.search(COLLECTIVE, self.op))

    @property
    def runs_more_often(self) -> bool:
        """True if further calls account for at least half of the ratio of its times."""
        if not (self.baseline_calls and self.baseline_seconds) or self.replaces:
            return False
        calls = self.candidate_calls / self.baseline_calls
        return calls > 1 and calls**2 >= self.candidate_seconds / self.baseline_seconds

    def repeated(self, times: float) -> "OpChange":
        """Return the op's seconds and calls over that many calls or steps."""
        figures = "baseline_seconds", "candidate_seconds", "baseline_calls", "candidate_calls"
        return replace(self, **{name: getattr(self, name) * times for name in figures})


@dataclass(frozen=True)
class NativeChange:
    """Time per call of the case in one native function, or on CUDA in one kernel."""

    function: str
    library: str
    baseline_seconds: float
    candidate_seconds: float

    @property
    def added_seconds(self) -> float:
        return self.candidate_seconds - self.baseline_seconds


@dataclass(frozen=True)
class RelatedChange:
    """A library or a default that the blamed op uses, and that differs between the builds."""

    name: str
    before: str
    after: str
    library: str | None = None  # its key among a build's libraries
    switch: str | None = None  # a statement that sets the default back


@dataclass(frozen=True)
class Minimal:
    """A one-op reproducer that was slower when it was run under both builds."""

    call: OpCall
    ratio: float
    baseline_seconds: float
    candidate_seconds: float
    trigger: Trigger = "call"
    ratio_without: float | None = None  # with one shape throughout, or with one thread


@dataclass(frozen=True)
class Remedy:
    """A change to the candidate that won time back. The ratio is against the baseline."""

    description: str
    ratio: float
    outputs: Outputs
    low: float | None = None
    high: float | None = None
    code: str | None = None  # for the top of the program, exactly as it was measured
    other_draws: bool = False  # a seed gives other random numbers than in the baseline


@dataclass(frozen=True)
class Attempt:
    """A change that was tried as a remedy, and is none."""

    description: str
    outcome: Literal["no_gain", "unsure", "failed"]


@dataclass(frozen=True)
class Diagnosis:
    """The evidence behind the cause of lost time, and the remedies that were measured."""

    ops: list[OpChange] = field(default_factory=list)  # any op to blame, then by time added
    unexplained_seconds: float | None = None  # of the time added, what no op accounts for
    native: list[NativeChange] = field(default_factory=list)  # by time added
    native_op: str | None = None  # that was sampled by itself; else all of the case was
    native_missing: str | None = None  # why there are none
    related: list[RelatedChange] = field(default_factory=list)  # on a card
    commits: str | None = None  # a link to those between the two builds
    minimal: Minimal | None = None
    minimal_missing: str | None = None  # why there is none
    remedies: list[Remedy] = field(default_factory=list)  # the best first, other results last
    tried: list[Attempt] = field(default_factory=list)


@dataclass(frozen=True)
class Gain:
    """The ops that got faster in a case in which another got slower."""

    ops: list[str]  # the largest gain first
    seconds: float


@dataclass(frozen=True)
class OverheadCause:
    """Time that was added between ops: in Python, or in code that is not torch's."""

    seconds: float
    phase: str | None = None  # that holds most of the time added
    kind: Literal["overhead"] = "overhead"


@dataclass(frozen=True)
class UnknownCause:
    """The evidence carries no cause."""

    why: Literal[
        "old_torch",
        "no_memory",
        "rare_calls",
        "profiling_failed",
        "few_profiles",
        "noisy_profiles",
        "profiles_disagree",
        "spread",
        "not_in_profile",
        "too_small",
    ]
    builds: list[str] = field(default_factory=list)  # that are too old, or that failed
    error: str | None = None
    seconds: float | None = None  # that are not in the profile
    phase: str | None = None
    kind: Literal["unknown"] = "unknown"


@dataclass(frozen=True)
class OpCause:
    """One or two ops that hold the time added."""

    ops: list[OpChange]
    gain: Gain | None = None  # that hides a part of their loss
    rest: OverheadCause | UnknownCause | None = None  # where they leave half of it unexplained
    phase: str | None = None
    kind: Literal["op"] = "op"


@dataclass(frozen=True)
class HiddenLoss:
    """An op that got slower, in a case that did not."""

    op: OpChange
    gain: Gain
    kind: Literal["hidden_loss"] = "hidden_loss"


@dataclass(frozen=True)
class ImportCause:
    """Imports that hold most of a change. The figures are in the unit of that change."""

    baseline: float
    candidate: float
    module: str | None = None  # if the figures are of one module, and not of all
    largest: str | None = None
    kind: Literal["import"] = "import"


@dataclass(frozen=True)
class CompiledCodeCause:
    """What has changed in compiled code that got slower."""

    what: Literal[
        "breaks",
        "recompiles",
        "recompile_limit",
        "fusion",
        "fallback",
        "kernel",
        "guards",
        "wrappers",
    ]
    ops: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    reason: str | None = None  # Dynamo's words on a break, or the guard that fails
    counts: tuple[int, int] | None = None  # of graphs or loops, in the baseline and the candidate
    op: OpChange | None = None  # where the profiles show the time
    kind: Literal["compiled"] = "compiled"


@dataclass(frozen=True)
class CompileTimeCause:
    """The work of torch.compile in a slower first call or step."""

    baseline_graphs: int
    candidate_graphs: int
    more_graphs: CompiledCodeCause | None = None  # why the candidate has them
    stage: Stage | None = None  # that holds most of the time added
    stage_seconds: tuple[float, float] | None = None
    kind: Literal["compile"] = "compile"


@dataclass(frozen=True)
class WaitCause:
    """A wait that holds most of the time added to a program's step."""

    wait: Wait
    baseline_seconds: float  # of waiting in a step
    candidate_seconds: float
    kind: Literal["wait"] = "wait"


@dataclass(frozen=True)
class PartCause:
    """A loop or a branch of a program that holds most of the time added."""

    baseline: Part
    candidate: Part
    kind: Literal["part"] = "part"


@dataclass(frozen=True)
class RecordedCause:
    """A cause that is on record in words alone, without the figures behind them."""

    text: str
    op: str | None = None  # that it blames
    hidden: bool = False  # it tells of a hidden loss
    kind: Literal["recorded"] = "recorded"


Cause = (
    OpCause
    | OverheadCause
    | HiddenLoss
    | ImportCause
    | CompileTimeCause
    | CompiledCodeCause
    | WaitCause
    | PartCause
    | UnknownCause
    | RecordedCause
)


def commits_link(baseline_git: str | None, candidate_git: str | None) -> str | None:
    known = all(re.fullmatch("[0-9a-f]{40}", git or "") for git in (baseline_git, candidate_git))
    if not known or baseline_git == candidate_git:
        return None
    return f"{COMMITS_URL}{baseline_git}...{candidate_git}"
