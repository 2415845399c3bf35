"""A case's memory, on the host and on the device, without what our own checks of it take."""

from __future__ import annotations

import gc
import os
from contextlib import contextmanager
from typing import Dict, Iterator

import torch

from torchtrend.worker.probe import heap, memory

Bytes = Dict[str, int]  # by `host` and `device`, where each can be read


def in_use(device: str) -> Bytes:
    """Once all garbage is gone."""
    gc.collect()
    heap.give_back()
    host = memory.in_use(os.getpid(), os.getppid())
    found = {} if host is None else {"host": host}
    return {**found, "device": torch.cuda.memory_allocated()} if device == "cuda" else found


class Meter:
    """`resident` and `reserved` size what can be held at once. The rest is read only if `exact`."""

    def __init__(self, device: str, resident_bytes: int | None, exact: bool) -> None:
        self._device, self._resident_bytes, self._exact = device, resident_bytes, exact
        self.at_start = self.read()
        self.peak = dict(self.at_start)
        self.resident = self.reserved = 0
        self._restart()

    def read(self) -> Bytes:
        return in_use(self._device) if self._exact else {}

    def note(self) -> None:
        """The peak since the system's own was last restarted."""
        self.resident = max(self.resident, heap.peak_since(self._resident_bytes) or 0)
        peaks = {"host": heap.own_peak()} if "host" in self.peak else {}
        if self._device == "cuda":
            peaks["device"] = torch.cuda.max_memory_allocated()
            self.reserved = max(self.reserved, torch.cuda.max_memory_reserved())
        self.peak = {where: max(size, peaks[where]) for where, size in self.peak.items()}

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.note()
        yield
        self._restart()

    def _restart(self) -> None:
        heap.restart_peak()
        if self._device == "cuda":
            torch.cuda.reset_peak_memory_stats()
