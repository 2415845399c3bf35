"""How far a tensor is from the reference run's. The host's `Difference` explains the fields."""

from __future__ import annotations

import math
from typing import Any

import torch

MEDIAN_SAMPLES = 1024
AFFECTED = 0.01  # an element is affected if it has moved by this share of the typical move
# Two draws come from one distribution unless their means or spreads are so many errors apart.
MAX_STANDARD_ERRORS, MIN_DRAWS = 8, 100


def of_form(place: list[Any], tensor: Any) -> dict[str, Any] | None:
    """Return how a tensor's shape or dtype differs from that of a place on the tape."""
    _, dtype, shape, _ = place
    if list(tensor.shape) != shape:
        return {"how": "shape", "baseline": str(shape), "candidate": str(list(tensor.shape))}
    if str(tensor.dtype) != dtype:
        return {"how": "dtype", "baseline": dtype, "candidate": str(tensor.dtype)}
    return None


def of_values(reference: Any, tensor: Any) -> dict[str, Any] | None:
    """Return how two tensors of one form differ, or None if they are equal."""
    if torch.equal(reference, tensor):
        return None
    old, new = _as_reals(reference), _as_reals(tensor)
    moves = (new - old).abs_()
    if not math.isfinite(distance := moves.norm().item()):
        is_finite = old.isfinite() & new.isfinite()
        odd = (~is_finite & (old != new) & ~(old.isnan() & new.isnan())).nonzero()
        if len(odd):
            return {"how": "not_finite", **_values_at(old, new, odd[0, 0])}
        old, new = old[is_finite].double(), new[is_finite].double()
        moves = (new - old).abs_()
        if not (distance := moves.norm().item()):
            return None
    norm = max(old.norm().item(), new.norm().item(), 1e-300)
    stride = max(1, len(old) // MEDIAN_SAMPLES) | 1
    # A mask's huge elements would hide all others in the norm, but do not move the median.
    sizes = torch.maximum(old[::stride].abs(), new[::stride].abs()).clamp_(min=1e-30)
    median = (moves[::stride] / sizes).median().item()
    affected = moves[::stride] > AFFECTED * distance / math.sqrt(len(moves))
    return {
        "how": "values",
        "size": max(min(distance / norm, 2.0), median),
        "share": affected.count_nonzero().item() / len(affected),
        "dtype": str(tensor.dtype)[len("torch.") :],
        **_values_at(
            old, new, moves.argmax() if len(moves) < 2**14 else stride * moves[::stride].argmax()
        ),
    }


def are_of_one_distribution(reference: Any, tensor: Any) -> bool:
    if tensor.numel() < MIN_DRAWS:
        return True
    pair = [_as_reals(each).double() for each in (reference, tensor)]
    for old, new in (pair, [(each - pair[0].mean()).abs() for each in pair]):
        error = math.sqrt((old.var() + new.var()).item() / len(old))
        if abs((old.mean() - new.mean()).item()) > MAX_STANDARD_ERRORS * error + 1e-3 * abs(
            old.mean().item()
        ):
            return False
    return True


def _as_reals(tensor: Any) -> Any:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    is_narrow = tensor.is_floating_point() and tensor.element_size() <= 4
    return tensor.reshape(-1).to(torch.float32 if is_narrow else torch.float64)


def _values_at(old: Any, new: Any, index: Any) -> dict[str, float]:
    return {"baseline": old[index].item(), "candidate": new[index].item()}
