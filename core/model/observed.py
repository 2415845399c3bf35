"""What the runs that check a program's results have seen."""

from dataclasses import dataclass, field

from torchtrend.model.digests import Leaf
from torchtrend.model.op_calls import OpCall
from torchtrend.model.results import Difference, Quantity

Key = tuple[str, str]  # a process, and what names an observation in all its runs


@dataclass(frozen=True)
class Observation:
    """One value of the reference run, such as a batch, or all the gradients of a step."""

    kind: Quantity
    name: str  # of the model or the optimizer
    source: str | None
    step: int
    in_step: bool
    may_drift: bool  # some steps before it were not recorded, so the runs may have parted


@dataclass(frozen=True)
class Draw:
    """The first draw at a line whose random numbers were not those of the reference run."""

    outcome: str  # "replayed" if it got the reference's, and "unmatched" if that has no such draw
    op: str
    name: str  # the op with its arguments
    source: str | None
    module: str | None
    step: int
    in_step: bool
    call: OpCall | None
    baseline: float | None = None  # one of the numbers, where it was replayed
    candidate: float | None = None


@dataclass(frozen=True)
class Followed:
    """A run that followed the reference, with the tensors that differed in each value."""

    differences: dict[Key, dict[str, Difference]] = field(default_factory=dict)  # by path
    sources: dict[Key, str | None] = field(default_factory=dict)  # its own lines
    draws: list[Draw] = field(default_factory=list)
    nudged_dtypes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TracedInput:
    leaf: Leaf
    writer: int | None  # the number of the op that last wrote it


@dataclass(frozen=True)
class TracedOp:
    op: str
    source: str | None
    module: str | None
    is_random: bool
    numbers: list[float]  # among its arguments
    inputs: list[TracedInput]
    outputs: list[Leaf]
    call: OpCall | None


@dataclass(frozen=True)
class OpTrace:
    ops: list[TracedOp]
    observed: TracedInput | None  # the tensor in which the difference was seen
