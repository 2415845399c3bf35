"""One set-up of a workload, held while its variants are called."""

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
from torchtrend.worker.probe import heap, memory
from torchtrend.worker.probe.clocks import Call
from torchtrend.worker.probe.switches import State, Switches

SEED = 0
# What cases may leave behind in a probe that goes on. CUDA's libraries take much as they load.
HOARDED_BYTES = {"cpu": 2**29, "cuda": 2**31}
HOARDED_DEVICE_BYTES = 2**26


class Stage:
    def __init__(self, device: str) -> None:
        self.device = device
        self.calls: dict[str | None, Call] = {}
        self.switches = Switches()
        self._after_import: dict[str, State] = {}
        self._states: dict[str | None, State] = {}
        self._running_at_start, self._bytes_at_start = _running(), heap.anonymous()

    def seed(self) -> None:
        random.seed(SEED)
        # torch.manual_seed spends a millisecond on queuing seeds for devices that are not in use.
        on_cpu = self.device == "cpu" and hasattr(torch, "default_generator")
        (torch.default_generator if on_cpu else torch).manual_seed(SEED)
        if "numpy" in sys.modules:  # torch imports it where it is installed
            sys.modules["numpy"].random.seed(SEED)

    def load(self, source: str) -> list[Workload]:
        # A switch that a file flips as it is imported holds for that file's workloads alone.
        self.switches.write(self._after_import.get(source, self.switches.defaults))
        self.seed()
        workloads = load(source)
        self._after_import.setdefault(source, self.switches.read())
        return workloads

    def set_up(self, source: str, workload: str, params: dict[str, Any]) -> None:
        found = next((one for one in self.load(source) if one.name == workload), None)
        if found is None:
            raise NotImplementedError(f"{source} does not declare {workload} in this build")
        self.seed()
        result = found.function(self.device, **params)
        if isinstance(result, Mapping):
            self.calls = {str(variant): call for variant, call in result.items()}
        else:
            self.calls = {None: result}
        if not self.calls or not all(map(callable, self.calls.values())):
            raise TypeError(
                f"{found.file}:{found.line}: {workload} must return a callable or a dict of them, "
                f"not a {type(result).__name__}; write `return lambda: ...`"
            )
        self._states = dict.fromkeys(self.calls, self.switches.read())

    @contextmanager
    def turn(self, variant: str | None) -> Iterator[Call]:
        """The variant's callable, with the switches as that variant left them."""
        if variant not in self.calls:
            raise NotImplementedError(f"the workload returns no variant {variant} in this build")
        shared = len(self.calls) > 1
        if shared:
            self.switches.write(self._states[variant])
        yield self.calls[variant]
        if shared:
            self._states[variant] = self.switches.read()
        gc.collect(0)  # the collector is off, and a cycle may hold tensors

    def clear(self) -> bool:
        """Whether the process is fit for another case."""
        self.calls, self._states = {}, {}
        if "torch._dynamo" in sys.modules:
            _forget_compiled()
        gc.collect()
        gc.freeze()  # what is left has been imported, and need never be searched again
        heap.release()
        if self.device == "cuda":
            torch.cuda.synchronize()  # raises once a device-side assert has spoilt the context
            # Or only the first case with a matmul would have cuBLAS's workspace in its peak.
            getattr(getattr(torch, "_C", None), "_cuda_clearCublasWorkspaces", bool)()
            torch.cuda.empty_cache()
        return self.switches.write(self.switches.defaults) and not self._has_leftovers()

    def _has_leftovers(self) -> bool:
        """Processes, threads or memory, which the next case would have to live with."""
        return (
            not _running() <= self._running_at_start
            or heap.anonymous() - self._bytes_at_start > HOARDED_BYTES[self.device]
            or (self.device == "cuda" and torch.cuda.memory_allocated() > HOARDED_DEVICE_BYTES)
        )


def _running() -> set[object]:
    """Of threads only Python's own: torch's pools rest between calls."""
    threads = (one for one in threading.enumerate() if type(one).__name__ != "_DummyThread")
    return {*memory.descendants(os.getpid()), *threads}


def graphs() -> int:
    """How many torch.compile has made."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _forget_compiled() -> None:
    """Or a model's next size is compiled with dynamic shapes, depending on the order of cases."""
    dynamo = sys.modules["torch._dynamo"]
    if dynamo.utils.counters.get("frames"):
        dynamo.reset()
        dynamo.utils.counters.clear()
