"""Recording the calls in which an op spends its time.

A profile has only shapes, but an index or a probability must be valid to be replayed. So the real
arguments are read under a dispatch mode, once, after all timing is done.
"""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Callable

import torch
import torch._decomp
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from torchtrend.worker.probe import graphs, kernels, op_calls, profiles, traces
from torchtrend.worker.probe.failures import result_or_none

MARK_PREFIX = "torchtrend::call "
KEPT_CALLS = 2  # of the ops that the dispatcher sees


def start_recording(
    device: str,
    op: str,
    shapes: str,
    inside: str | None = None,
    shapes_vary: bool = False,
    nested: bool = False,
) -> Callable[[int], list[dict[str, Any]]]:
    """Record whatever runs next. Return a function that stops, and describes the op's top calls.

    Calls in which the op has the given `shapes` rank first, and then those that took it longest.
    After them come the call of the composite op that it is `inside`, and one with ever new shapes.
    With `nested`, it records the op itself where another op calls it, and not that other op.
    """
    contexts, calls = ExitStack(), _Calls()
    trace = contexts.enter_context(profiles.tracing(device))
    if nested:
        _watch_everywhere(calls, op)
    else:
        contexts.enter_context(_Ops(calls))
        if any(map(kernels.is_composite, kernels.all_overloads(outer := inside or op))):
            contexts.enter_context(_Functions(calls, outer))

    def stop(_: int) -> list[dict[str, Any]]:
        contexts.close()
        times: dict[tuple[bool, str], float] = defaultdict(float)
        for event in (event for event in trace.host_events if event.name == op):
            op_time = event.self_cpu_time_total + sum(kernel.duration for kernel in event.kernels)
            for mark in event.cpu_children if nested else traces.with_parents(event):
                if mark.name.startswith(MARK_PREFIX):
                    key = traces.input_shapes(event) == shapes, mark.name
                    times[key] += mark.cpu_time_total if nested else op_time
        ranking = sorted(times, key=lambda key: (key[0], times[key]), reverse=True)
        marks = dict.fromkeys(mark for _, mark in ranking)
        ranked = [call for call in map(calls.by_mark.get, marks) if call]
        ops = [call for call in ranked if call["overload"]]
        functions = [call for call in ranked if not call["overload"]]
        varied = op_calls.with_new_shapes(ops[0], ops) if ops and shapes_vary else None
        return [*ops[:KEPT_CALLS], *functions[:1], *filter(None, [varied])]

    return stop


def _watch_everywhere(calls: _Calls, name: str) -> None:
    """Stand in for the op, since no mode sees the calls that other ops make of it."""

    def watch(op: Any, *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            return kernels.run_original(op, args, kwargs)

        return calls.run(op, args, kwargs, op_calls.describe_call, run)

    for op in kernels.all_overloads(name):
        if not kernels.is_composite(op) and str(op._schema.arguments[0].type) == "Tensor":
            kernels.register(op, partial(watch, op))


class _Calls:
    """Describes the first call with each signature, and marks all such calls in the profile."""

    def __init__(self) -> None:
        self.by_mark: dict[str, dict[str, Any] | None] = {}
        self._marks: dict[str, str] = {}  # by signature
        self._is_describing = False

    def run(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        describe: Callable[..., Any],
        make_call: Callable[[], Any] | None = None,
    ) -> Any:
        make_call = make_call or partial(function, *args, **kwargs)
        if self._is_describing or graphs.is_capturing():
            return make_call()
        signature = json.dumps([str(function), args, kwargs], default=_signature)
        mark = self._marks.setdefault(signature, f"{MARK_PREFIX}{len(self._marks)}")
        if is_new := mark not in self.by_mark:
            self.by_mark[mark], self._is_describing = None, True
            with suppress(TypeError, RuntimeError):
                self.by_mark[mark] = describe(function, args, kwargs)
            self._is_describing = False
        with torch.profiler.record_function(mark):
            result = make_call()
        if is_new and (call := self.by_mark[mark]) and call["overload"]:
            call["signature"] = result_or_none(
                op_calls.describe_signature, function, args, kwargs, result
            )
        return result


class _Ops(TorchDispatchMode):
    def __init__(self, calls: _Calls) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls = calls

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing the compiler takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not str(op).startswith("aten."):
            return op(*args, **kwargs or {})
        return self._calls.run(op, args, kwargs or {}, op_calls.describe_call)


class _Functions(TorchFunctionMode):
    """Sees the calls of one composite op, of which a dispatch mode sees only the parts."""

    def __init__(self, calls: _Calls, op: str) -> None:
        self._calls, self._op = calls, op

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if f"aten::{getattr(func, '__name__', '')}" != self._op:
            return func(*args, **kwargs or {})

        def describe(*call: Any) -> dict[str, Any]:
            return op_calls.describe_function(self._op, *call)

        return self._calls.run(func, args, kwargs or {}, describe)


def _signature(value: Any) -> object:
    if isinstance(value, torch.Tensor) and not value.is_nested:
        return [str(value.dtype), list(value.shape), kernels.is_dense(value) and value.stride()]
    return type(value).__name__
