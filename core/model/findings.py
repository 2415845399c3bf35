"""What is learnt of a case within one build."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Survey, Sync

FindingKind = Literal[
    "faster_variant", "variants_disagree", "cliff", "hidden_sync", "recompiles", "held_heap"
]


@dataclass(frozen=True)
class _OfCase:
    case: str
    build: str


@dataclass(frozen=True)
class FasterVariant(_OfCase):
    variant: str | None
    faster: str | None
    ratio: float


@dataclass(frozen=True)
class VariantsDisagree(_OfCase):
    variant: str | None
    reference: str | None


@dataclass(frozen=True)
class Cliff(_OfCase):
    smaller_case: str
    ratio: float
    growth: float  # from the smaller case to this one
    grown: Literal["work", "size"]
    phase: str | None


@dataclass(frozen=True)
class HiddenSync(_OfCase):
    syncs: list[Sync]
    added: int  # how many more a call has than in the baseline
    baseline: str | None


@dataclass(frozen=True)
class Recompiles(_OfCase):
    survey: Survey


@dataclass(frozen=True)
class HeldHeap(_OfCase):
    held: Comparison
    unheld: Comparison


Insight = FasterVariant | VariantsDisagree | Cliff | HiddenSync | Recompiles | HeldHeap


@dataclass(frozen=True)
class Finding:
    """An insight in words, as it is stored and shown."""

    kind: FindingKind
    case: str
    build: str
    message: str
    variant: str | None = field(default=None, kw_only=True)  # the faster one
    code: str | None = field(default=None, kw_only=True)  # its source
