"""Checking what the profiler says of CUDA kernels, where it is known to err."""

from __future__ import annotations

import re
from typing import Any, Iterable

# CUPTI's records of its own work. Some releases give each a copy of the kernels of the op around
# it (pytorch#193924).
OVERHEAD = {
    *("Activity Buffer Request", "Buffer Flush", "Command Buffer Full", "Driver Compiler"),
    *("Instrumentation", "Lazy Function Loading", "Resource", "Runtime Triggered Module Loading"),
    *("UVM Activity Init", "Unknown", "Unrecognized"),
}
RUNTIME_CALL = re.compile(r"cu(da)?[A-Z]")
LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel")


def is_op(event: Any) -> bool:
    """And not a launch, a wait for work that other ops own, or the profiler's own work."""
    return not RUNTIME_CALL.match(event.name) and event.name not in OVERHEAD


def lost(on_host: Iterable[Any], on_device: Iterable[Any]) -> int:
    """The launches that have no kernel, which bears the same id (pytorch#192021)."""
    recorded = {event.id for event in on_device}
    return sum(event.id not in recorded for event in on_host if LAUNCH.match(event.name))


def seconds(on_host: Iterable[Any], on_device: Iterable[Any]) -> float:
    """Of the kernels and copies that the host's events started, within an op or not."""
    started = {event.id for event in on_host if RUNTIME_CALL.match(event.name)}
    spans = (event.time_range for event in on_device if event.id in started)
    return float(sum(span.end - span.start for span in spans)) / 1e6
