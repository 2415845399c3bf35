"""Describe nested tensors in bounded memory, as `torchtrend.digests.Leaf` lays out."""

from __future__ import annotations

import gc
import math
import random
import sys
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator, Mapping

import torch

PICKS, PARTS = 128, 16
SLICE_ELEMENTS = 2**18  # no temporary is larger than this
MAX_LEAVES, MAX_INPUTS, MAX_OBJECTS = 512, 32, 5000
INPUT_ELEMENTS = 4096  # a changed generator shows at once, so the start of an input will do
HUGE = 1e150  # its square still fits a float64
WEIGHT_PERIOD = 251

Leaf = Any


def outputs(value: object) -> list[Leaf]:
    with torch.no_grad():
        return [_leaf(path, tensor) for path, tensor in islice(_walk("", value, 0), MAX_LEAVES)]


def inputs(call: object) -> tuple[list[Leaf], int]:
    """The tensors that `call` can reach, and how many bytes they hold."""
    tensors = [tensor for found in _reachable(call) for _, tensor in _walk("", found, 0)]
    with torch.no_grad():
        leaves = [
            _leaf("", next(_slices(tensor, INPUT_ELEMENTS))) for tensor in tensors[:MAX_INPUTS]
        ]
    return leaves, sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def generator_states(device: str) -> list[object]:
    states: list[object] = [random.getstate(), torch.get_rng_state().tolist()]
    if device == "cuda":
        states.append(torch.cuda.get_rng_state().tolist())
    if "numpy" in sys.modules:
        _, key, *rest = sys.modules["numpy"].random.get_state()
        states += [key.tobytes(), rest]
    return states


def _walk(path: str, value: Any, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Every part of the value that can be compared, as a dense tensor."""
    parts: Any = ()
    if isinstance(value, torch.Tensor):
        if getattr(value, "is_nested", False):
            parts = enumerate(value.unbind())
        elif "sparse" in str(value.layout):
            entries = (value if value.is_sparse else value.to_sparse()).detach().coalesce()
            # Whether a zero is stored is no part of the result.
            values = entries.values()
            stored = (values != 0).reshape(len(values), values[:1].numel()).any(dim=1)
            parts = [("indices", entries.indices()[:, stored]), ("values", values[stored])]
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
    if depth < 16:
        for key, part in parts:
            yield from _walk(f"{path}[{key}]", part, depth + 1)


def _slices(tensor: torch.Tensor, limit: int) -> Iterator[torch.Tensor]:
    """The elements in their logical order, never copying more than `limit` of them at a time."""
    if tensor.numel() <= limit:
        yield tensor.reshape(-1)
        return
    rows = limit // (tensor.numel() // len(tensor))
    for start in range(0, len(tensor), rows or 1):
        yield from _slices(tensor[start : start + rows] if rows else tensor[start], limit)


def _leaf(path: str, tensor: torch.Tensor) -> Leaf:
    width = 2 if tensor.is_complex() else 1
    count = tensor.numel() * width
    step = max(1, count // PICKS) | 1  # odd, so that it does not stay in one column
    part_size = max(1, -(-count // PARTS))
    picks: list[float] = []
    sums, squares, special = [0.0] * PARTS, [0.0] * PARTS, [0, 0, 0]
    at = 0
    for piece in _slices(tensor, SLICE_ELEMENTS):
        piece = piece.cpu()
        if width == 2:
            piece = torch.view_as_real(piece.to(torch.complex128).clone()).reshape(-1)
        values = piece.double()
        picks += values[-at % step :: step].tolist()
        if not math.isfinite(values.sum().item()):
            for index, mask in enumerate([values.isnan(), values == math.inf, values == -math.inf]):
                special[index] += int(mask.sum())
            values = values.masked_fill(~values.isfinite(), 0)
        values = values.clamp(-HUGE, HUGE)
        while len(values):
            part, room = at // part_size, part_size - at % part_size
            head, values = values[:room], values[room:]
            sums[part] += head.dot(_weights(at, len(head))).item()
            squares[part] += head.dot(head).item()
            at += len(head)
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


_weight_table: list[torch.Tensor] = []


def _weights(start: int, count: int) -> torch.Tensor:
    """From -1 to 1, so that moved elements change a sum and a common rounding bias does not."""
    if not _weight_table:
        places = torch.arange(2 * SLICE_ELEMENTS + WEIGHT_PERIOD, device="cpu")
        _weight_table.append((places * 97 % WEIGHT_PERIOD).double() / (WEIGHT_PERIOD / 2) - 1)
    return _weight_table[0][start % WEIGHT_PERIOD :][:count]


def _reachable(call: object) -> Iterator[object]:
    """Tensors and arrays, nearest first. Modules and classes are not entered."""
    queue, seen = [call], {id(call)}
    for value in islice(queue, MAX_OBJECTS):
        if isinstance(value, torch.Tensor) or type(value).__name__ == "ndarray":
            yield value
            continue
        if isinstance(value, FunctionType):
            named = [value.__globals__.get(name) for name in _names(value.__code__)]
            inner = [value.__closure__, value.__defaults__, *named]
        elif isinstance(value, (list, tuple)):
            inner = list(value[:MAX_OBJECTS])
        else:
            inner = gc.get_referents(value)
        for item in inner:
            if id(item) not in seen and not isinstance(item, (type, ModuleType, str, int, float)):
                seen.add(id(item))
                queue.append(item)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
