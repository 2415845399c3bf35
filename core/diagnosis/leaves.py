"""How far apart two tensors are, as far as their bounded descriptions tell."""

import math
from statistics import median_low

from torchtrend.model.digests import Leaf
from torchtrend.model.results import Difference

SUMS_ROUND_OFF = 1e-13  # each build adds up a description's sums by itself


def difference_between(old: Leaf, new: Leaf, minds_dtype: bool = True) -> Difference | None:
    if old.shape != new.shape:
        return Difference("shape", str(old.shape), str(new.shape))
    if len(old.picks) != len(new.picks) or (minds_dtype and old.dtype != new.dtype):
        return Difference("dtype", old.dtype, new.dtype)
    for name, before, after in zip(("nan", "inf", "-inf"), old.special, new.special, strict=True):
        if before != after:
            return Difference("not_finite", f"{before:,} {name}", f"{after:,} {name}")
    pairs = [(a, b) for a, b in zip(old.picks, new.picks, strict=True) if math.isfinite(a - b)]
    norm = max(math.hypot(*old.norms), math.hypot(*new.norms), 1e-300)
    in_sums = max(math.dist(old.sums, new.sums), math.dist(old.norms, new.norms)) / norm
    if all(a == b for a, b in pairs):
        # Only an element that was not picked has moved, so the norms must stand in for it.
        norms = math.hypot(*old.norms), math.hypot(*new.norms)
        is_equal = in_sums < SUMS_ROUND_OFF
        return None if is_equal else Difference("values", *norms, in_sums, dtype=new.dtype)
    # A mask's huge elements would hide all others in the norm, but do not move the median.
    typical = median_low(abs(a - b) / max(abs(a), abs(b), 1e-300) for a, b in pairs)
    in_picks = math.hypot(*(a - b for a, b in pairs)) / math.sqrt(len(pairs))
    size = max(in_sums, typical, in_picks / max(old.rms, new.rms, 1e-300) if norm < 1e150 else 0)
    farthest = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    return Difference("values", *farthest, min(size, 2.0), dtype=new.dtype)
