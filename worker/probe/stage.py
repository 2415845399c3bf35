"""The case that a probe has set up, and the clean-up before the next one."""

from __future__ import annotations

import gc
import os
import random
import sys
import threading
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

import torch

from torchtrend.authoring import Workload
from torchtrend.loading import load
from torchtrend.worker.probe import compile_log, compiler, heap, memory
from torchtrend.worker.probe.clocks import Call
from torchtrend.worker.probe.garbage import Collector
from torchtrend.worker.probe.switches import State, Switches

# A probe is replaced once cases have left more behind. CUDA's libraries take much as they load.
MAX_LEFTOVER_BYTES = {"cpu": 2**29, "cuda": 2**31}
MAX_LEFTOVER_DEVICE_BYTES = 2**26


class Stage:
    """Holds one set-up of a workload while its variants are called."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.calls: dict[str | None, Call] = {}  # by variant
        self.switches = Switches()
        self.collector = Collector(device)
        self._state_by_source: dict[str, State] = {}
        self._state_by_variant: dict[str | None, State] = {}
        self._tasks_at_start, self._bytes_at_start = _running_tasks(), heap.anonymous_bytes()

    def seed(self) -> None:
        random.seed(0)
        # torch.manual_seed spends a millisecond on queuing seeds for devices that are not in use.
        cpu_only = self.device == "cpu" and hasattr(torch, "default_generator")
        (torch.default_generator if cpu_only else torch).manual_seed(0)
        if "numpy" in sys.modules:  # torch imports it where it is installed
            sys.modules["numpy"].random.seed(0)

    def load(self, source: str) -> list[Workload]:
        # A switch that a file flips as it is imported holds for that file's workloads alone.
        self.switches.restore(self._state_by_source.get(source, self.switches.defaults))
        self.seed()
        workloads = load(source)
        if source not in self._state_by_source:
            self._state_by_source[source] = self.switches.read()
        return workloads

    def set_up(self, source: str, workload: str, params: dict[str, Any]) -> None:
        definition = next((w for w in self.load(source) if w.name == workload), None)
        if definition is None:
            raise NotImplementedError(f"{source} does not declare {workload} in this build")
        self.seed()
        result = definition.function(self.device, **params)
        if isinstance(result, Mapping):
            self.calls = {str(variant): call for variant, call in result.items()}
        else:
            self.calls = {None: result}
        if not self.calls or not all(map(callable, self.calls.values())):
            raise TypeError(
                f"{definition.file}:{definition.line}: {workload} must return a callable or a dict "
                f"of them, not a {type(result).__name__}; write `return lambda: ...`"
            )
        if len(self.calls) > 1:
            self._state_by_variant = dict.fromkeys(self.calls, self.switches.read())

    @contextmanager
    def turn(self, variant: str | None) -> Iterator[Call]:
        """Yield a variant's callable, with torch's switches as that variant last left them."""
        if variant not in self.calls:
            raise NotImplementedError(f"the workload returns no variant {variant} in this build")
        has_variants = len(self.calls) > 1
        if has_variants:
            self.switches.restore(self._state_by_variant[variant])
        yield self.calls[variant]
        if has_variants:
            self._state_by_variant[variant] = self.switches.read()
        self.collector.collect()

    def clear(self) -> bool:
        """Drop the set-up. Return True if this process is fit for another case."""
        self.calls, self._state_by_variant = {}, {}
        self.collector = Collector(self.device)
        compiler.reset()
        compile_log.clear()
        gc.collect()
        gc.freeze()  # what is left has been imported, and need never be searched again
        heap.release()
        if self.device == "cuda":
            torch.cuda.synchronize()  # raises once a device-side assert has broken the context
            # Otherwise only the first case with a matmul would have the workspace in its peak.
            if hasattr(getattr(torch, "_C", None), "_cuda_clearCublasWorkspaces"):
                torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
        return self.switches.restore(self.switches.defaults) and not self._has_leftovers()

    def _has_leftovers(self) -> bool:
        """True if cases have left processes, threads or memory that would affect the next one."""
        return (
            not _running_tasks() <= self._tasks_at_start
            or heap.anonymous_bytes() - self._bytes_at_start > MAX_LEFTOVER_BYTES[self.device]
            or (self.device == "cuda" and torch.cuda.memory_allocated() > MAX_LEFTOVER_DEVICE_BYTES)
        )


def _running_tasks() -> set[object]:
    """Return the child processes and Python's own threads. torch's pools rest between calls."""
    threads = (t for t in threading.enumerate() if type(t).__name__ != "_DummyThread")
    return {*memory.descendants(os.getpid()), *threads}
