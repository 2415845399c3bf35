"""Source code that makes values like real ones. It holds a tensor's statistics, not its data."""

from __future__ import annotations

import math
from typing import Any

import torch

from torchtrend.worker.probe import kernels

MAX_LITERAL_ELEMENTS, MAX_LISTED_TENSORS = 4, 8
SAMPLED_ELEMENTS = 4096
# An op's time depends on its values: `cosh` is slow on large ones, and a sort is quick on ties.
TIED_SHARE = 0.25  # of the sampled values are distinct, at most
BELL_SPREAD = 0.2  # of the range, is the standard deviation at most. Uniform values have 0.29


def source_of(value: Any) -> str:
    """Return source code for a value like this one, or raise TypeError if there is none."""
    if kernels.is_dense(value):
        return _dense(value.detach())
    if type(value) is torch.Tensor and value.layout in (torch.sparse_coo, torch.sparse_csr):
        return _sparse(value.detach())
    if isinstance(value, (list, tuple)):
        has_tensors = any(isinstance(item, torch.Tensor) for item in value)
        items = value[:MAX_LISTED_TENSORS] if has_tensors else value
        return f"[{', '.join(map(source_of, items))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value.type}")'
    if isinstance(value, torch.Generator):
        return "None"
    literals = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
    if value is None or isinstance(value, literals):
        return repr(value)
    raise TypeError(type(value).__name__)


def _dense(tensor: Any) -> str:
    shape, strides = tuple(tensor.shape), tensor.stride()
    options = f"dtype={tensor.dtype}" + (', device="cuda"' if tensor.is_cuda else "")
    if 0 < tensor.numel() <= MAX_LITERAL_ELEMENTS and tensor.is_contiguous():
        return f"torch.tensor({source_of(tensor.tolist())}, {options})"
    if not tensor.numel():
        return f"torch.empty({shape}, {options})"
    if tensor.is_contiguous():
        return _random(tensor, shape, options)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return f"{_random(tensor, (span,), options)}.as_strided({shape}, {strides})"


def _sparse(tensor: Any) -> str:
    is_coo, shape = tensor.layout == torch.sparse_coo, tuple(tensor.shape)
    values = tensor._values() if is_coo else tensor.values()
    sizes = shape[: tensor.sparse_dim() if is_coo else 2]
    cells = f"torch.stack([torch.randint(size, ({len(values)},)) for size in {sizes}])"
    device = ', device="cuda"' if tensor.is_cuda else ""
    source = f"torch.sparse_coo_tensor({cells}, {_dense(values)}, {shape}{device})"
    if not is_coo:
        return f"{source}.coalesce().to_sparse_csr()"
    return f"{source}.coalesce()" if tensor.is_coalesced() else source


def _random(tensor: Any, shape: tuple[int, ...], options: str) -> str:
    if tensor.dtype == torch.bool:
        share = tensor.count_nonzero().item() / tensor.numel()
        return f"torch.rand({shape}).lt({share:.3g})" + (".cuda()" if tensor.is_cuda else "")
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    finite = real[real.isfinite()] if real.is_floating_point() else real.reshape(-1)
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0.0, 1.0)
    if not real.is_floating_point():
        if tensor.dim() == 1 and _is_sorted(tensor):  # offsets, or edges
            return f"torch.linspace({low}, {high}, {shape[0]}, dtype=torch.float64).to({options})"
        source = f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, {shape}, {options})"
    elif low == high and not tensor.is_complex():
        return f"torch.full({shape}, {source_of(low)}, {options})"
    elif not (-1e15 < low <= high < 1e15 and finite.numel()):  # memory that is about to be filled
        return f"torch.empty({shape}, {options}).uniform_(0, 1)"
    elif tensor.is_complex():
        return f"torch.empty({shape}, {options}).uniform_({low:.4g}, {high:.4g})"
    else:
        source = _floats(finite, f"{low:.4g}, {high:.4g}", high - low, shape, options)
    return f"{source}.sort().values" if tensor.is_contiguous() and _is_sorted(tensor) else source


def _floats(values: Any, ends: str, width: float, shape: tuple[int, ...], options: str) -> str:
    sample = values[:: max(1, len(values) // SAMPLED_ELEMENTS) | 1].double()
    if 1 < (distinct := len(sample.unique())) <= TIED_SHARE * len(sample):
        levels = f"torch.linspace({ends}, {distinct}).to({options})"
        if values.element_size() > 2 or distinct < 2**6:  # half precision has ties of its own
            return f"{levels}[torch.randint({distinct}, {shape})]"
    empty = f"torch.empty({shape}, {options})"
    if 0 < (deviation := sample.std().item()) <= BELL_SPREAD * width:
        return f"{empty}.normal_({sample.mean().item():.4g}, {deviation:.4g}).clamp_({ends})"
    return f"{empty}.uniform_({ends})"


def _is_sorted(tensor: Any) -> bool:
    """True if it rises along a last dimension that is long enough for that to be no chance."""
    is_long = tensor.dim() == 1 or tensor.shape[-1] > MAX_LITERAL_ELEMENTS
    return is_long and bool((tensor[..., 1:] >= tensor[..., :-1]).all())
