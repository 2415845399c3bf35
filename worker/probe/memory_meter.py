"""A case's memory on the host and on the device, without what our own checks of it take."""

from __future__ import annotations

import gc
import os
from contextlib import contextmanager
from typing import Iterator

import torch

from torchtrend.worker.probe import heap, memory


def bytes_in_use(device: str) -> dict[str, int]:
    """Return the bytes on the `host` and the `device`, where known."""
    heap.trim()
    host_bytes = memory.probe_bytes(os.getpid(), os.getppid())
    sizes = {} if host_bytes is None else {"host": host_bytes}
    return {**sizes, "device": torch.cuda.memory_allocated()} if device == "cuda" else sizes


def peak_bytes(device: str) -> dict[str, int]:
    """Return this process's peaks on the `host` and the `device` since `reset_peaks`."""
    peaks = {"host": heap.peak_without_files()}
    return {**peaks, "device": torch.cuda.max_memory_allocated()} if device == "cuda" else peaks


def reset_peaks(device: str) -> None:
    heap.reset_peak()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()


class MemoryMeter:
    """Follows the peak of a case's memory.

    The `needed_` sizes tell the worker how many probes fit at once. `at_start`, `peak` and `read`
    are slower to get, and are empty unless `exact` is set.
    """

    def __init__(self, device: str, resident_bytes: int | None, exact: bool) -> None:
        self._device, self._resident_bytes, self._exact = device, resident_bytes, exact
        self.at_start = self.read()
        self.peak = dict(self.at_start)
        self.needed_host_bytes = self.needed_device_bytes = 0
        reset_peaks(device)

    def read(self) -> dict[str, int]:
        """Collect all garbage, and return the bytes that are left."""
        if not self._exact:
            return {}
        gc.collect()
        return bytes_in_use(self._device)

    def update_peaks(self) -> None:
        added_bytes = heap.peak_above(self._resident_bytes) or 0
        self.needed_host_bytes = max(self.needed_host_bytes, added_bytes)
        peaks = peak_bytes(self._device) if self.peak else {}
        if self._device == "cuda":
            reserved_bytes = torch.cuda.max_memory_reserved()
            self.needed_device_bytes = max(self.needed_device_bytes, reserved_bytes)
        self.peak = {place: max(size, peaks[place]) for place, size in self.peak.items()}

    @contextmanager
    def pause(self) -> Iterator[None]:
        self.update_peaks()
        yield
        reset_peaks(self._device)
