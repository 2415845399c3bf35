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


def between_builds(first: Digest, second: Digest, device_type: str) -> Outputs:
    """Compare the results of one case in two builds."""
    if first.unstable or second.unstable:
        return "unchecked"
    outputs = between_variants(first, second, device_type)
    drawn = first.random_inputs or second.random_inputs
    if outputs == "differ" and drawn and not _same_inputs(first, second):
        return "unchecked"  # the generator changed, which says nothing of the timed call
    return outputs


def between_variants(first: Digest, second: Digest, device_type: str) -> Outputs:
    """Compare the results of two variants. Random ones may agree, and never disagree."""
    if not first.outputs or not second.outputs:
        return "unchecked"
    if describe_difference(first, second, device_type) is None:
        return "agree"
    return "unchecked" if first.unstable or second.unstable else "differ"


def describe_difference(first: Digest, second: Digest, device_type: str) -> str | None:
    """Return a clause on the first way in which the second result differs, if it does."""
    floor = max(
        (_tolerance(leaf, device_type) for leaf in first.inputs + second.inputs), default=0.0
    )
    return next(_differences(first.outputs, second.outputs, floor, device_type), None)


def _same_inputs(first: Digest, second: Digest) -> bool:
    """True if both had the same inputs. Builds may order a module's attributes differently."""
    return len(first.inputs) == len(second.inputs) and all(
        any(not any(_differences([mine], [theirs], 0.0, "cpu")) for theirs in second.inputs)
        for mine in first.inputs
    )


def _differences(
    firsts: Sequence[Leaf], seconds: Sequence[Leaf], floor: float, device_type: str
) -> Iterator[str]:
    """Yield each difference. `floor` is the inputs' tolerance, which bounds the result's."""
    if len(firsts) != len(seconds):
        yield f"the result has {len(firsts)} → {len(seconds)} tensors"
        return
    for first, second in zip(firsts, seconds, strict=True):
        name = f"result{first.path}" if first.path else "the result"
        own = max(_tolerance(first, device_type), _tolerance(second, device_type))
        if first.shape != second.shape:
            yield f"the shape of {name} is {first.shape} → {second.shape}"
        elif first.special != second.special:
            counts = zip(("NaN", "+inf", "-inf"), first.special, second.special, strict=True)
            yield from (f"{name} has {a:,} → {b:,} {kind}" for kind, a, b in counts if a != b)
        elif len(first.picks) != len(second.picks):
            yield f"the dtype of {name} is {first.dtype} → {second.dtype}"
        elif values := _other_values(first, second, max(own, floor) if own else EXACT):
            yield f"in {name} ({second.dtype}, shape {second.shape}), {values}"


def _other_values(first: Leaf, second: Leaf, tolerance: float) -> str | None:
    scale = max(first.rms, second.rms)

    def apart(a: float, b: float) -> bool:
        if math.isfinite(a) and math.isfinite(b):
            return abs(a - b) > tolerance * (max(abs(a), abs(b)) + scale)
        return a != b and not (math.isnan(a) and math.isnan(b))

    if odd := [(a, b) for a, b in zip(first.picks, second.picks, strict=True) if apart(a, b)]:
        a, b = max(odd, key=lambda pair: abs(pair[0] - pair[1]))
        return f"{len(odd)} of {len(first.picks)} sampled values changed, such as {a:.8g} → {b:.8g}"
    allowed = 2 * tolerance * max(first.norms + second.norms)
    totals = zip(first.sums + first.norms, second.sums + second.norms, strict=True)
    if all(abs(a - b) <= allowed for a, b in totals):
        return None
    return "the sampled values agree, but the sums over all elements do not"


def _tolerance(leaf: Leaf, device_type: str) -> float:
    """Return the relative tolerance of a leaf's dtype, which is zero for integers and booleans."""
    if leaf.dtype.startswith("float8"):
        return EIGHT_BIT_TOLERANCE
    if device_type == "cuda" and leaf.dtype in ("float32", "complex64"):
        return TF32_TOLERANCE
    return TOLERANCES.get(leaf.dtype, 0.0)
