"""Describing nested tensors in bounded memory. The host's `Leaf` explains the fields."""

from __future__ import annotations

import gc
import math
import random
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator, Mapping

import torch

PICKS, PARTS = 128, 16  # a tensor is described by so many of its elements, and so many partial sums
SLICE_ELEMENTS = 2**18  # no temporary is larger than this
MAX_OUTPUTS, MAX_INPUTS, MAX_OBJECTS = 512, 32, 5000  # these bound a digest's size and time
WEIGHT_PERIOD = 251  # a prime, so that it divides no usual length of a row


def describe_outputs(value: object) -> list[dict[str, Any]]:
    with torch.no_grad():
        return [describe(path, tensor) for path, tensor in islice(leaves(value), MAX_OUTPUTS)]


def describe_inputs(call: object) -> tuple[list[dict[str, Any]], int]:
    """Describe the tensors that a callable can reach, and return how many bytes they hold too."""
    tensors = [tensor for array in reachable_arrays(call) for _, tensor in leaves(array)]
    with torch.no_grad():  # a changed generator shows at once, so the start of an input will do
        starts = [describe("", next(_slices(tensor, 4096))) for tensor in tensors[:MAX_INPUTS]]
    return starts, sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def rng_states(device: str) -> list[object]:
    states: list[object] = [random.getstate(), torch.get_rng_state().tolist()]
    if device == "cuda":
        states.append(torch.cuda.get_rng_state().tolist())
    if "numpy" in sys.modules:
        _, key, *rest = sys.modules["numpy"].random.get_state()
        states += [key.tobytes(), rest]
    return states


def leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each part of a value that can be compared, as its path and a dense tensor."""
    parts: Any = ()
    if isinstance(value, torch.Tensor):
        if getattr(value, "is_nested", False):
            parts = enumerate(value.unbind())
        elif "sparse" in str(value.layout):
            entries = (value if value.is_sparse else value.to_sparse()).detach().coalesce()
            # Whether a zero is stored is no part of the result.
            values = entries.values()
            nonzero = (values != 0).reshape(len(values), values[:1].numel()).any(dim=1)
            parts = [("indices", entries.indices()[:, nonzero]), ("values", values[nonzero])]
        elif value.is_quantized:
            yield path, value.dequantize()
        elif value.device.type != "meta":
            yield path, value.to_dense() if value.is_mkldnn else value.detach()
    elif isinstance(value, int):
        yield path, torch.tensor(value % 2**53 if abs(value) >= 2**63 else value, device="cpu")
    elif isinstance(value, (float, complex)):  # most likely the .item() of a float32
        dtype = torch.float32 if isinstance(value, float) else torch.complex64
        yield path, torch.tensor(value, dtype=dtype, device="cpu")
    elif type(value).__module__ == "numpy" and getattr(value, "dtype", None) is not None:
        if value.dtype.kind in "biufc":
            yield path, torch.as_tensor(sys.modules["numpy"].array(value, order="C"))
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, (list, tuple)):
        parts = enumerate(value)
    elif hasattr(value, "__dataclass_fields__"):
        parts = [(name, getattr(value, name, None)) for name in value.__dataclass_fields__]
    if depth < 16:  # a container may hold itself
        for key, part in parts:
            yield from leaves(part, f"{path}[{key}]", depth + 1)


def _slices(tensor: torch.Tensor, limit: int) -> Iterator[torch.Tensor]:
    """Yield the elements in their logical order, copying at most `limit` of them at a time."""
    if tensor.numel() <= limit:
        yield tensor.reshape(-1)
        return
    rows = limit // (tensor.numel() // len(tensor))
    for start in range(0, len(tensor), rows or 1):
        yield from _slices(tensor[start : start + rows] if rows else tensor[start], limit)


def describe(path: str, tensor: torch.Tensor, brief: bool = False) -> dict[str, Any]:
    pick_count, parts = (PICKS // 4, PARTS // 4) if brief else (PICKS, PARTS)
    count = tensor.numel() * (2 if tensor.is_complex() else 1)
    step = max(1, count // pick_count) | 1  # odd, so that it does not stay in one column
    part_size = max(1, -(-count // parts))
    picks: list[float] = []
    sums, squares, special = [0.0] * parts, [0.0] * parts, [0, 0, 0]
    offset = 0
    for piece in _slices(tensor, SLICE_ELEMENTS):
        piece = piece.cpu()
        if piece.is_complex():
            piece = torch.view_as_real(piece.to(torch.complex128).clone()).reshape(-1)
        values = piece.double()
        picks += values[-offset % step :: step].tolist()
        if not math.isfinite(values.sum().item()):
            for index, mask in enumerate([values.isnan(), values == math.inf, values == -math.inf]):
                special[index] += int(mask.sum())
            values = values.masked_fill(~values.isfinite(), 0)
        values = values.clamp(-1e150, 1e150)  # so that the squares fit a float64
        while len(values):
            part, room = offset // part_size, part_size - offset % part_size
            head, values = values[:room], values[room:]
            sums[part] += head.dot(_weights()[offset % WEIGHT_PERIOD :][: len(head)]).item()
            squares[part] += head.dot(head).item()
            offset += len(head)
    return {
        "path": path,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype)[len("torch.") :],
        "picks": picks,
        "sums": sums,
        "norms": [math.sqrt(square) for square in squares],
        "special": special,
        "rms": math.sqrt(sum(squares) / max(1, count)),
    }


@lru_cache(maxsize=None)
def _weights() -> torch.Tensor:
    """Return weights in [-1, 1]. Moved elements then change a sum, and a rounding bias does not."""
    positions = torch.arange(2 * SLICE_ELEMENTS + WEIGHT_PERIOD, device="cpu")
    return (positions * 97 % WEIGHT_PERIOD).double() / (WEIGHT_PERIOD / 2) - 1


def reachable_arrays(call: object) -> Iterator[object]:
    """Yield the tensors and arrays that a callable reaches, except through modules or classes."""
    queue, seen_ids = [call], {id(call)}
    for value in islice(queue, MAX_OBJECTS):
        if isinstance(value, torch.Tensor) or type(value).__name__ == "ndarray":
            yield value
            continue
        if isinstance(value, FunctionType):
            used_globals = [value.__globals__.get(name) for name in _global_names(value.__code__)]
            referents = [value.__closure__, value.__defaults__, *used_globals]
        elif isinstance(value, (list, tuple)):
            referents = list(value[:MAX_OBJECTS])
        else:
            referents = gc.get_referents(value)
        for item in referents:
            if id(item) not in seen_ids and not isinstance(
                item, (type, ModuleType, str, int, float)
            ):
                seen_ids.add(id(item))
                queue.append(item)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
