"""Whether two digests describe the same result."""

import math
from collections.abc import Sequence

from torchtrend.model.digests import Digest, Leaf
from torchtrend.model.measurements import Outputs

# Relative to an element's size plus the tensor's typical size. These are far above one rounding:
# builds may sum in another order, and a whole model lies between input and output.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 5e-4,
    "complex64": 5e-4,
    "float16": 2e-2,
    "complex32": 2e-2,
    "bfloat16": 8e-2,
}
EIGHT_BIT_TOLERANCE = 0.3
TF32_TOLERANCE = 1e-2  # on CUDA, float32 may be computed with ten bits, by defaults that change
EXACT = 1e-12  # integers are summed as float64


def between_builds(one: Digest, other: Digest, device_type: str) -> Outputs:
    if one.unstable or other.unstable:
        return "unchecked"
    found = between_variants(one, other, device_type)
    drawn = one.random_inputs or other.random_inputs
    if found == "differ" and drawn and not _same_inputs(one, other):
        return "unchecked"  # the generator changed, which says nothing of the timed call
    return found


def between_variants(one: Digest, other: Digest, device_type: str) -> Outputs:
    """Variants start from one seed, so even random ones may agree; they never disagree."""
    if not one.outputs or not other.outputs:
        return "unchecked"
    floor = max((_tolerance(leaf, device_type) for leaf in one.inputs + other.inputs), default=0.0)
    if _close(one.outputs, other.outputs, floor, device_type):
        return "agree"
    return "unchecked" if one.unstable or other.unstable else "differ"


def _same_inputs(one: Digest, other: Digest) -> bool:
    """Builds may lay a module's attributes out in another order."""
    return len(one.inputs) == len(other.inputs) and all(
        any(_close([mine], [theirs], 0.0, "cpu") for theirs in other.inputs) for mine in one.inputs
    )


def _close(ones: Sequence[Leaf], others: Sequence[Leaf], floor: float, device_type: str) -> bool:
    """`floor` is the inputs' tolerance: a float32 loss of half inputs is only as good as those."""
    if len(ones) != len(others):
        return False
    for one, other in zip(ones, others, strict=True):
        if one.shape != other.shape or one.special != other.special:
            return False
        own = max(_tolerance(one, device_type), _tolerance(other, device_type))
        if not _values_close(one, other, max(own, floor) if own else EXACT):
            return False
    return True


def _values_close(one: Leaf, other: Leaf, tolerance: float) -> bool:
    if len(one.picks) != len(other.picks):
        return False
    scale = max(one.rms, other.rms)
    for a, b in zip(one.picks, other.picks, strict=True):
        if math.isfinite(a) and math.isfinite(b):
            if abs(a - b) > tolerance * (max(abs(a), abs(b)) + scale):
                return False
        elif a != b and not (math.isnan(a) and math.isnan(b)):
            return False
    typical_norm = max(one.norms + other.norms)
    return all(
        abs(a - b) <= 2 * tolerance * typical_norm
        for a, b in zip(one.sums + one.norms, other.sums + other.norms, strict=True)
    )


def _tolerance(leaf: Leaf, device_type: str) -> float:
    """Zero for integers and booleans."""
    if leaf.dtype.startswith("float8"):
        return EIGHT_BIT_TOLERANCE
    if device_type == "cuda" and leaf.dtype in ("float32", "complex64"):
        return TF32_TOLERANCE
    return TOLERANCES.get(leaf.dtype, 0.0)
