"""What torch.compile has made of a case in one build."""

from dataclasses import dataclass, field
from typing import Literal

# A profile lists these parts of compiled code as ops (`worker/probe/compiled_parts.py`).
GUARDS, WRAPPERS = "torch.compile's guards", "torch.compile's wrappers"
KERNELS, COMPILING = "generated kernels", "compiling"

# Dynamo's tracing, AOTAutograd, Inductor's own work, the compiler of its kernels, and the trial
# programs by which Inductor finds the processor's instruction sets.
Stage = Literal["tracing", "autograd", "inductor", "kernels", "processor"]


@dataclass(frozen=True)
class Break:
    """A line of the user's at which Dynamo ended a graph, or gave its function up."""

    source: str
    reason: str


@dataclass(frozen=True)
class Recompiled:
    """A function that was compiled again."""

    source: str | None
    function: str
    guard: str  # the last that failed, if this release tells
    graphs: int
    is_at_limit: bool  # a call that fitted none of its graphs has run uncompiled


@dataclass(frozen=True)
class Loop:
    """Ops that Inductor has fused, or one that it leaves to torch's own kernel."""

    kernel: str | None  # the name of the generated kernel that holds it, without its number
    ops: list[str]
    lines: list[str]
    count: int


@dataclass(frozen=True)
class Compilation:
    graphs: int
    breaks: list[Break] = field(default_factory=list)
    recompiles: list[Recompiled] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    stage_seconds: dict[Stage, float] = field(default_factory=dict)  # of the first call or step
    step_seconds: float = 0.0  # of compiling, in a program's mean step
