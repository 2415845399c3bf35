"""A bounded description of what a case computed, by which results are compared."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Leaf:
    """One tensor, array or number of a nested value."""

    path: str
    shape: list[int]
    dtype: str
    picks: list[float]  # the elements at fixed places; all of them, in a small tensor
    # For each of some equal parts, over its finite elements, with weights that vary by place:
    sums: list[float]
    norms: list[float]
    special: list[int]  # how many elements are NaN, +inf and -inf
    rms: float


@dataclass(frozen=True)
class Digest:
    outputs: list[Leaf]
    inputs: list[Leaf]  # the tensors that the callable could reach before its first call
    random_inputs: bool  # set-up drew random numbers
    unstable: bool  # the call draws random numbers, or its result was seen to vary
    controls: list[list[Leaf]] = field(default_factory=list)  # outputs of a repeat, and of a nudge
    nudged_dtypes: list[str] = field(default_factory=list)
