"""The real arguments of the calls in which an op spends its time, as source for inputs like them.

A profile has only shapes, and an index or a probability must be valid to be replayed. So the calls
are watched under a dispatch mode, once, after all timing is done.
"""

from __future__ import annotations

import json
import keyword
import math
import re
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchtrend.worker.probe import profiles

MARK = "torchtrend::call "
KEPT_CALLS, LISTED_TENSORS, LITERAL_ELEMENTS = 2, 8, 4
TAKEN_NAMES = {"torch", "timeit", "timer", "calls", "min", "print", "float"}  # by the reproducer
OVERWRITES = re.compile("copy|fill|zero")
HUGE = 1e15  # memory that is about to be filled may hold anything


def record(device: str, op: str, shapes: str) -> Callable[[int], list[dict[str, Any]]]:
    """Gives a function that ends it with the calls in which `op` took longest on `shapes`."""
    running, recorder = ExitStack(), _Recorder()
    seen = running.enter_context(profiles.profiling(device))
    running.enter_context(recorder)

    def end(_: int) -> list[dict[str, Any]]:
        running.close()
        seconds: dict[tuple[bool, str], float] = defaultdict(float)
        for event in (event for event in seen if event.name == op):
            for mark in (one.name for one in profiles.lineage(event) if one.name.startswith(MARK)):
                spent = event.self_cpu_time_total + sum(one.duration for one in event.kernels)
                seconds[profiles.shapes(event) == shapes, mark] += spent
        best = sorted(seconds, key=lambda key: (key[0], seconds[key]), reverse=True)
        found = (recorder.calls[mark] for mark in dict.fromkeys(mark for _, mark in best))
        return [call for call in found if call][:KEPT_CALLS]

    return end


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, dict[str, Any] | None] = {}  # by mark
        self._marks: dict[str, str] = {}  # by what tells calls apart

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing the compiler takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not str(op).startswith("aten."):
            return op(*args, **kwargs)
        kind = json.dumps([str(op), args, kwargs], default=_kind)
        mark = self._marks.setdefault(kind, f"{MARK}{len(self._marks)}")
        if mark not in self.calls:
            try:
                self.calls[mark] = _described(op, args, kwargs)
            except (TypeError, RuntimeError):
                self.calls[mark] = None
        with torch.profiler.record_function(mark):
            return op(*args, **kwargs)


def _kind(value: Any) -> object:
    if _is_plain(value):
        return [str(value.dtype), list(value.shape), value.stride()]
    return type(value).__name__


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized)
    )


def _described(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    _, name, overload = str(op).split(".")
    names = [argument.name for argument in op._schema.arguments]
    written = [
        one.name for one in op._schema.arguments if one.alias_info and one.alias_info.is_write
    ]
    if OVERWRITES.search(name) or profiles.RANDOM_OP.match(f"aten::{name}") or "out" in kwargs:
        written = []
    setup, words, tensors = [], [], []
    for parameter, value in [*zip(names, args), *kwargs.items()]:
        source, items = _source(value), value if isinstance(value, (list, tuple)) else [value]
        if held := [one for one in items if isinstance(one, torch.Tensor)]:
            variable = "x" if parameter == "self" and "x" not in names else parameter
            variable += "_" * (keyword.iskeyword(variable) or variable in TAKEN_NAMES)
            setup.append(f"{variable} = {source}")
            source = variable
            if parameter in written:  # or its values would run off to infinity or to zero
                source = (
                    f"[one.clone() for one in {source}]" if items is value else f"{source}.clone()"
                )
            tensors += held
        if parameter != "generator" or parameter not in kwargs:
            words.append(f"{parameter}={source}" if parameter in kwargs else source)
    call = {"op": f"aten::{name}", "overload": overload, "setup": setup}
    call["statement"] = f"torch.ops.aten.{name}({', '.join(words)})"
    if not tensors:
        return call
    dtype, contiguous = str(tensors[0].dtype)[len("torch.") :], tensors[0].is_contiguous()
    return {**call, "dtype": dtype, "dimensions": tensors[0].dim(), "contiguous": contiguous}


def _source(value: Any) -> str:
    """Raises TypeError for what cannot be made again from a description."""
    if _is_plain(value):
        return _tensor(value.detach())
    if isinstance(value, (list, tuple)):
        many = any(isinstance(one, torch.Tensor) for one in value)
        return f"[{', '.join(map(_source, value[:LISTED_TENSORS] if many else value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value.type}")'
    if isinstance(value, torch.Generator):
        return "None"
    plain = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
    if value is None or isinstance(value, plain):
        return repr(value)
    raise TypeError(type(value).__name__)


def _tensor(tensor: Any) -> str:
    """With its real shape, strides and dtype, and with values of the same range."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    options = f"dtype={tensor.dtype}" + ', device="cuda"' * tensor.is_cuda
    if 0 < tensor.numel() <= LITERAL_ELEMENTS and tensor.is_contiguous():
        return f"torch.tensor({_source(tensor.tolist())}, {options})"
    if not tensor.numel():
        return f"torch.empty({shape}, {options})"
    if tensor.is_contiguous():
        return _values(tensor, shape, options)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return f"{_values(tensor, (span,), options)}.as_strided({shape}, {strides})"


def _values(tensor: Any, shape: tuple[int, ...], options: str) -> str:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    finite = real[real.isfinite()] if real.is_floating_point() else real
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0.0, 1.0)
    if tensor.dtype == torch.bool:
        share, moved = tensor.count_nonzero().item() / tensor.numel(), ".cuda()" * tensor.is_cuda
        return f"torch.rand({shape}).lt({share:.3g}){moved}"
    if not real.is_floating_point():
        if tensor.dim() == 1 and bool((tensor[1:] >= tensor[:-1]).all()):  # offsets, or edges
            return f"torch.linspace({low}, {high}, {shape[0]}, dtype=torch.float64).to({options})"
        return f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, {shape}, {options})"
    if low == high and not tensor.is_complex():
        return f"torch.full({shape}, {_source(low)}, {options})"
    if not -HUGE < low <= high < HUGE:
        low, high = 0, 1
    return f"torch.empty({shape}, {options}).uniform_({low:.4g}, {high:.4g})"
