"""Why a case is slower, and what can be done about it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.measurements import Outputs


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
class OpCall:
    """One call of an op, as Python source that makes inputs like its real ones."""

    op: str
    overload: str
    setup: list[str]
    statement: str
    dtype: str | None = None  # these three describe its first tensor
    dimensions: int = 0
    contiguous: bool = True


@dataclass(frozen=True)
class Minimal:
    """A one-op reproducer that was slower when it was run under both builds."""

    call: OpCall
    ratio: float
    baseline_seconds: float
    candidate_seconds: float


@dataclass(frozen=True)
class Remedy:
    """A change to the candidate that won time back. The ratio is against the baseline."""

    description: str
    ratio: float
    outputs: Outputs
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Attempt:
    """A change that was tried as a remedy, and is none."""

    description: str
    outcome: Literal["no_gain", "unsure", "failed"]


def commits_link(baseline_git: str | None, candidate_git: str | None) -> str | None:
    known = all(re.fullmatch("[0-9a-f]{40}", git or "") for git in (baseline_git, candidate_git))
    if not known or baseline_git == candidate_git:
        return None
    return f"https://github.com/pytorch/pytorch/compare/{baseline_git}...{candidate_git}"
