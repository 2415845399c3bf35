"""Garbage: memory in reference cycles, which only Python's collector frees."""

from __future__ import annotations

import gc
from time import monotonic
from typing import Any

import torch

from torchtrend.worker.probe import heap
from torchtrend.worker.probe.clocks import Call
from torchtrend.worker.probe.memory_meter import peak_bytes, reset_peaks

# A full collection can take 0.1 s, so it waits until this much has outlived the quick ones.
MAX_OLD_BYTES = 32 * 2**20


class Collector:
    """Frees garbage between blocks, since Python's own collector is off in a probe."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.freed_bytes = 0
        self._lowest_bytes: int | None = None  # since the last full collection

    def collect(self, full: bool = False) -> None:
        if not full and not gc.get_objects(generation=0):
            return  # most calls leave no object behind, and the device's figure is slow to get
        before = self._allocated_bytes()
        after = self._allocated_bytes() if gc.collect(0) else before
        lowest = after if self._lowest_bytes is None else min(after, self._lowest_bytes)
        # A cycle that was still in use at the last collection is now in an older generation.
        if full or after - lowest > MAX_OLD_BYTES:
            gc.collect()
            lowest = after = self._allocated_bytes()
        self._lowest_bytes = lowest
        self.freed_bytes += max(0, before - after)

    def _allocated_bytes(self) -> int:
        device_bytes: int = torch.cuda.memory_allocated() if self._device == "cuda" else 0
        return heap.allocated_bytes() + device_bytes


def run_plain_loop(
    call: Call, device: str, calls: int, seconds: float, room_bytes: float
) -> dict[str, Any]:
    """Make `calls` calls under Python's own collector, or as many as the time and the room allow.

    Return, for the `host` and the `device`, the `peaks` that the loop had added by each call, and
    the bytes that it has `kept` even after a full collection.
    """
    # Python puts off a full collection until the old objects have grown by a quarter. With torch's
    # objects frozen, it would come far sooner than in a plain run.
    gc.unfreeze()
    start = _collected_bytes(device)
    peaks: dict[str, list[int]] = {place: [] for place in start}
    deadline = monotonic() + seconds
    for _ in range(calls):
        gc.enable()
        try:
            call()
        finally:
            gc.disable()  # our own objects come and go, and must not set off a collection
        for place, size in peak_bytes(device).items():
            peaks[place].append(size - start[place])
        if monotonic() > deadline or any(sizes[-1] > room_bytes for sizes in peaks.values()):
            break
    kept = {place: size - start[place] for place, size in _collected_bytes(device).items()}
    return {"peaks": peaks, "kept": kept}


def _collected_bytes(device: str) -> dict[str, int]:
    """Collect all garbage, and reset the peaks to the bytes that are left. Return those."""
    gc.collect()
    reset_peaks(device)
    return peak_bytes(device)
