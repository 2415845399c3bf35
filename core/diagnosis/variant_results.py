"""Whether two variants of a workload compute the same.

Variants are other algorithms on purpose, so unlike two builds they may differ far beyond round-off.
"""

from torchtrend.diagnosis.leaves import difference_between
from torchtrend.model.digests import Digest, Leaf
from torchtrend.model.results import Outputs

TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float16": 4e-2,
    "complex32": 4e-2,
    "bfloat16": 0.16,
}
EIGHT_BIT_TOLERANCE = 0.6
TF32_TOLERANCE = 2e-2  # on CUDA, one variant may compute float32 with ten bits and another not
EXACT = 1e-12  # integers are summed as float64


def compare(first: Digest, second: Digest, device_type: str) -> Outputs:
    """Compare the results of two variants. Random ones may agree, and never disagree."""
    if not first.outputs or not second.outputs:
        return "unchecked"
    of_inputs = (_tolerance(leaf, device_type) for leaf in first.inputs + second.inputs)
    least = max(of_inputs, default=0.0)

    def agree(one: Leaf, other: Leaf) -> bool:
        own = max(_tolerance(one, device_type), _tolerance(other, device_type))
        difference = difference_between(one, other, minds_dtype=False)
        return not difference or difference.size <= (max(own, least) if own else EXACT)

    if len(first.outputs) == len(second.outputs) and all(map(agree, first.outputs, second.outputs)):
        return "agree"
    return "unchecked" if first.unstable or second.unstable else "differ"


def _tolerance(leaf: Leaf, device_type: str) -> float:
    """Return the relative tolerance of a leaf's dtype, which is zero for integers and booleans."""
    if leaf.dtype.startswith("float8"):
        return EIGHT_BIT_TOLERANCE
    if device_type == "cuda" and leaf.dtype in ("float32", "complex64"):
        return TF32_TOLERANCE
    return TOLERANCES.get(leaf.dtype, 0.0)
