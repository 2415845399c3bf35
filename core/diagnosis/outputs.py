"""Whether two digests describe the same result."""

import math
from collections.abc import Iterator, Sequence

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
    if how(one, other, device_type) is None:
        return "agree"
    return "unchecked" if one.unstable or other.unstable else "differ"


def how(one: Digest, other: Digest, device_type: str) -> str | None:
    """The first way in which the other's result is not the one's, as a clause."""
    floor = max((_tolerance(leaf, device_type) for leaf in one.inputs + other.inputs), default=0.0)
    return next(_differences(one.outputs, other.outputs, floor, device_type), None)


def _same_inputs(one: Digest, other: Digest) -> bool:
    """Builds may lay a module's attributes out in another order."""
    return len(one.inputs) == len(other.inputs) and all(
        any(not any(_differences([mine], [theirs], 0.0, "cpu")) for theirs in other.inputs)
        for mine in one.inputs
    )


def _differences(
    ones: Sequence[Leaf], others: Sequence[Leaf], floor: float, device_type: str
) -> Iterator[str]:
    """`floor` is the inputs' tolerance: a float32 loss of half inputs is only as good as those."""
    if len(ones) != len(others):
        yield f"the result has {len(ones)} → {len(others)} tensors"
        return
    for one, other in zip(ones, others, strict=True):
        name = f"result{one.path}" if one.path else "the result"
        own = max(_tolerance(one, device_type), _tolerance(other, device_type))
        if one.shape != other.shape:
            yield f"the shape of {name} is {one.shape} → {other.shape}"
        elif one.special != other.special:
            counts = zip(("NaN", "+inf", "-inf"), one.special, other.special, strict=True)
            yield from (f"{name} has {a:,} → {b:,} {kind}" for kind, a, b in counts if a != b)
        elif len(one.picks) != len(other.picks):
            yield f"the dtype of {name} is {one.dtype} → {other.dtype}"
        elif values := _other_values(one, other, max(own, floor) if own else EXACT):
            yield f"in {name} ({other.dtype}, shape {other.shape}), {values}"


def _other_values(one: Leaf, other: Leaf, tolerance: float) -> str | None:
    scale = max(one.rms, other.rms)

    def apart(a: float, b: float) -> bool:
        if math.isfinite(a) and math.isfinite(b):
            return abs(a - b) > tolerance * (max(abs(a), abs(b)) + scale)
        return a != b and not (math.isnan(a) and math.isnan(b))

    if odd := [(a, b) for a, b in zip(one.picks, other.picks, strict=True) if apart(a, b)]:
        a, b = max(odd, key=lambda pair: abs(pair[0] - pair[1]))
        return f"{len(odd)} of {len(one.picks)} sampled values changed, such as {a:.8g} → {b:.8g}"
    allowed = 2 * tolerance * max(one.norms + other.norms)
    totals = zip(one.sums + one.norms, other.sums + other.norms, strict=True)
    if all(abs(a - b) <= allowed for a, b in totals):
        return None
    return "the sampled values agree, but the sums over all elements do not"


def _tolerance(leaf: Leaf, device_type: str) -> float:
    """Zero for integers and booleans."""
    if leaf.dtype.startswith("float8"):
        return EIGHT_BIT_TOLERANCE
    if device_type == "cuda" and leaf.dtype in ("float32", "complex64"):
        return TF32_TOLERANCE
    return TOLERANCES.get(leaf.dtype, 0.0)
