"""Recording the calls in which an op spends its time, as source code that makes calls like them.

A profile has only shapes, but an index or a probability must be valid to be replayed. So the real
arguments are read under a dispatch mode, once, after all timing is done.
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

from torchtrend.worker.probe import graphs, kernels, profiles, traces

MARK_PREFIX = "torchtrend::call "
REPRODUCER_NAMES = {"torch", "timeit", "timer", "calls", "min", "print", "float"}


def start_recording(device: str, op: str, shapes: str) -> Callable[[int], list[dict[str, Any]]]:
    """Record whatever runs next. Return a function that stops, and gives the op's two top calls.

    Calls in which the op has the given `shapes` rank first, and then those that took it longest.
    """
    contexts, recorder = ExitStack(), _Recorder()
    trace = contexts.enter_context(profiles.tracing(device))
    contexts.enter_context(recorder)

    def stop(_: int) -> list[dict[str, Any]]:
        contexts.close()
        times: dict[tuple[bool, str], float] = defaultdict(float)
        for event in (event for event in trace.host_events if event.name == op):
            op_time = event.self_cpu_time_total + sum(kernel.duration for kernel in event.kernels)
            for parent in traces.with_parents(event):
                if parent.name.startswith(MARK_PREFIX):
                    times[traces.input_shapes(event) == shapes, parent.name] += op_time
        ranking = sorted(times, key=lambda key: (key[0], times[key]), reverse=True)
        calls = (recorder.calls[mark] for mark in dict.fromkeys(mark for _, mark in ranking))
        return [call for call in calls if call][:2]

    return stop


class _Recorder(TorchDispatchMode):
    """Describes the first call with each signature, and marks all such calls in the profile."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, dict[str, Any] | None] = {}  # by mark
        self._marks: dict[str, str] = {}  # by signature

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing the compiler takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not str(op).startswith("aten.") or graphs.is_capturing():
            return op(*args, **kwargs)
        signature = json.dumps([str(op), args, kwargs], default=_signature)
        mark = self._marks.setdefault(signature, f"{MARK_PREFIX}{len(self._marks)}")
        if mark not in self.calls:
            try:
                self.calls[mark] = describe_call(op, args, kwargs)
            except (TypeError, RuntimeError):
                self.calls[mark] = None
        with torch.profiler.record_function(mark):
            return op(*args, **kwargs)


def _signature(value: Any) -> object:
    if kernels.is_dense(value):
        return [str(value.dtype), list(value.shape), value.stride()]
    return type(value).__name__


def describe_call(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the host's `OpCall`, with lines that make the inputs and call the op."""
    _, name, overload = str(op).split(".")
    schema = op._schema.arguments
    parameters = [argument.name for argument in schema]
    # Repeated in place, an op would run its input off to infinity or zero, unless it overwrites it.
    overwrites = re.search("copy|fill|zero", name) or traces.RANDOM_OP.match(f"aten::{name}")
    written = {arg.name for arg in schema if arg.alias_info and arg.alias_info.is_write}
    needs_clone = set() if overwrites or "out" in kwargs else written
    setup, arguments, tensors = [], [], []
    for parameter, value in [*zip(parameters, args), *kwargs.items()]:
        source, is_list = _value_source(value), isinstance(value, (list, tuple))
        items = value if is_list else [value]
        if new_tensors := [item for item in items if isinstance(item, torch.Tensor)]:
            variable = "x" if parameter == "self" and "x" not in parameters else parameter
            if keyword.iskeyword(variable) or variable in REPRODUCER_NAMES:
                variable += "_"
            setup.append(f"{variable} = {source}")
            clone = f"[t.clone() for t in {variable}]" if is_list else f"{variable}.clone()"
            source = clone if parameter in needs_clone else variable
            tensors += new_tensors
        if parameter != "generator" or parameter not in kwargs:
            arguments.append(f"{parameter}={source}" if parameter in kwargs else source)
    call = {"op": f"aten::{name}", "overload": overload, "setup": setup}
    call["statement"] = f"torch.ops.aten.{name}({', '.join(arguments)})"
    if not tensors:
        return call
    dtype, contiguous = str(tensors[0].dtype)[len("torch.") :], tensors[0].is_contiguous()
    return {**call, "dtype": dtype, "dimensions": tensors[0].dim(), "contiguous": contiguous}


def _value_source(value: Any) -> str:
    """Return source code for a value like this one, or raise TypeError if there is none."""
    if kernels.is_dense(value):
        return _tensor_source(value.detach())
    if isinstance(value, (list, tuple)):
        has_tensors = any(isinstance(item, torch.Tensor) for item in value)
        return f"[{', '.join(map(_value_source, value[:8] if has_tensors else value))}]"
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


def _tensor_source(tensor: Any) -> str:
    """Return source code for a tensor with the same shape, strides, dtype and range of values."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    options = f"dtype={tensor.dtype}" + (', device="cuda"' if tensor.is_cuda else "")
    if 0 < tensor.numel() <= 4 and tensor.is_contiguous():
        return f"torch.tensor({_value_source(tensor.tolist())}, {options})"
    if not tensor.numel():
        return f"torch.empty({shape}, {options})"
    if tensor.is_contiguous():
        return _random_source(tensor, shape, options)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return f"{_random_source(tensor, (span,), options)}.as_strided({shape}, {strides})"


def _random_source(tensor: Any, shape: tuple[int, ...], options: str) -> str:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    finite = real[real.isfinite()] if real.is_floating_point() else real
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0.0, 1.0)
    if tensor.dtype == torch.bool:
        share = tensor.count_nonzero().item() / tensor.numel()
        return f"torch.rand({shape}).lt({share:.3g})" + (".cuda()" if tensor.is_cuda else "")
    if not real.is_floating_point():
        if tensor.dim() == 1 and bool((tensor[1:] >= tensor[:-1]).all()):  # offsets, or edges
            return f"torch.linspace({low}, {high}, {shape[0]}, dtype=torch.float64).to({options})"
        return f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, {shape}, {options})"
    if low == high and not tensor.is_complex():
        return f"torch.full({shape}, {_value_source(low)}, {options})"
    if not -1e15 < low <= high < 1e15:  # memory that is about to be filled may hold anything
        low, high = 0, 1
    return f"torch.empty({shape}, {options}).uniform_({low:.4g}, {high:.4g})"
