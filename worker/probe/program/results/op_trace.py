"""The ops that lead up to one observation, with their values and where each input came from.

It takes a dispatch mode, under which compiled code runs uncompiled and a few ops take another
branch. So it only locates a difference that other runs have shown, and never judges.
"""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from torchtrend.worker.probe import call_sites, digest, graphs, kernels, op_calls, traces
from torchtrend.worker.probe.failures import result_or_none
from torchtrend.worker.probe.program import channel
from torchtrend.worker.probe.program.results.observers import Leaves
from torchtrend.worker.probe.program.results.watcher import Watcher

MAX_OPS, MAX_OPS_AT_A_SITE = 6000, 300  # before the first step, and again from the last but one on
MAX_TENSORS = 8  # of an op's inputs, and of its outputs
OVERWRITING = ("copy_", "fill_", "zero_")
LIKE = ("_like", "new_")  # these read only the form of their input


class OpTrace(TorchDispatchMode):
    """Sends the trace when the `process` comes to the observation with that `key`."""

    def __init__(self, watcher: Watcher, process: str, key: str, path: str, step: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watcher, self._target, self._path, self._step = watcher, (process, key), path, step
        self._sites = call_sites.Sites()
        self._counts: Counter[Any] = Counter()  # by op and site
        self._ops: list[dict[str, Any]] = []
        self._writers: dict[int, int] = {}  # the last op to write to each storage
        self._observed: dict[str, Any] | None = None
        self._room, self._is_entered = MAX_OPS, False
        watcher.steps.after_step.append(self._switch)
        self._switch()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def _switch(self) -> None:
        """Trace the start-up, and then only from the step before the one that is looked for."""
        step, _ = self._watcher.steps.place
        is_due = step <= 1 or step >= self._step - 1
        if step == max(2, self._step - 1):
            self._room, self._counts = MAX_OPS, Counter()
        if is_due != self._is_entered:
            self._is_entered = is_due
            _ = self.__enter__() if is_due else self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def before_observation(self, leaves: Leaves) -> None:
        tensor = next((leaf for path, leaf in leaves() if path == self._path), None)
        self._observed = None if tensor is None else self._describe_input(tensor)

    def after_observation(self, process: str, key: str) -> None:
        if (process, key) == self._target:
            channel.send("op_trace", ops=self._ops, observed=self._observed)
            channel.send("checked")
            self._watcher.steps.is_over = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, watcher, entry = kwargs or {}, self._watcher, None
        if watcher.is_busy or watcher.steps.is_over or _is_view(op) or graphs.is_capturing():
            return op(*args, **kwargs)
        with watcher.busy():
            entry = self._describe_call(op, args, kwargs)
        result = op(*args, **kwargs)
        with watcher.busy():
            self._add(entry, _dense(result) or _written(op, args))
        return result

    def _describe_call(self, op: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
        name, site = str(op).split(".")[1], self._sites.of(sys._getframe())
        self._counts[name, site] += 1
        if "empty" in name or self._room <= 0 or self._counts[name, site] > MAX_OPS_AT_A_SITE:
            return None
        self._room -= 1
        is_random = bool(traces.RANDOM_OP.match(f"aten::{name}"))
        skips_first = name in OVERWRITING or any(word in name for word in LIKE)
        inputs = _dense(
            [args[skips_first or (is_random and name[-1] == "_") :], list(kwargs.values())]
        )
        return {
            "op": f"aten::{name}",
            "source": site[0],
            "module": site[1],
            "is_random": is_random,
            "numbers": [float(value) for value in args if isinstance(value, (int, float))],
            "inputs": [self._describe_input(tensor) for tensor in inputs[:MAX_TENSORS]],
            "call": result_or_none(op_calls.describe_call, op, args, kwargs),
        }

    def _describe_input(self, tensor: Any) -> dict[str, Any]:
        writer = self._writers.get(_storage_of(tensor))
        return {"leaf": digest.describe("", tensor.detach(), brief=True), "writer": writer}

    def _add(self, entry: dict[str, Any] | None, outputs: list[Any]) -> None:
        for tensor in outputs:
            self._writers.pop(_storage_of(tensor), None)
            if entry:
                self._writers[_storage_of(tensor)] = len(self._ops)
        if entry and outputs:
            leaves = [digest.describe("", t.detach(), brief=True) for t in outputs[:MAX_TENSORS]]
            self._ops.append({**entry, "outputs": leaves})


def _is_view(op: Any) -> bool:
    """True of an op that only shows its input in another way. A tensor from Python is new."""
    aliases = [result.alias_info for result in op._schema.returns]
    is_alias = any(alias is not None and not alias.is_write for alias in aliases)
    return not str(op).startswith("aten.") or (is_alias and "lift_fresh" not in str(op))


def _dense(value: Any) -> list[Any]:
    return [tensor for tensor in kernels.tensors_in(value) if kernels.is_dense(tensor)]


def _written(op: Any, args: Any) -> list[Any]:
    pairs = zip(op._schema.arguments, args)
    return _dense([value for arg, value in pairs if arg.alias_info and arg.alias_info.is_write])


def _storage_of(tensor: Any) -> int:
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())
