"""Timing a block of calls on a CPU or on a CUDA device."""

from __future__ import annotations

import resource
from itertools import repeat
from statistics import median
from time import monotonic, perf_counter, thread_time
from typing import Any, Callable

import torch

from torchtrend import phase

Call = Callable[[], Any]
L2_FLUSH_BYTES = 256 * 2**20  # larger than any card's L2 cache
MAX_CLOCK_HERTZ = 3e9  # faster than any card's clock


class Clock:
    """The CPU's clock, on which a call is over when it returns."""

    def synchronize(self) -> None:
        pass

    def block(self, call: Call, calls: int) -> dict[str, Any]:
        """Return the mean seconds of a call: until it is done, until it returns, and by phase."""
        phase.recorder = phases = _HostPhases()
        fours, rest = repeat(None, calls // 4), repeat(None, calls % 4)
        try:
            self.synchronize()
            start = perf_counter()
            for _ in fours:  # unrolled, so that the loop costs less than timeit's
                call()
                call()
                call()
                call()
            for _ in rest:
                call()
            returned_at = perf_counter()
            self.synchronize()
            end = perf_counter()
        finally:
            phase.recorder = None
        return {
            "seconds": (end - start) / calls,
            "host_seconds": (returned_at - start) / calls,
            "phases": {name: seconds / calls for name, seconds in phases.seconds.items()},
        }

    def unpreempted_seconds(self, call: Call, calls: int) -> float:
        """Return the mean seconds of a call, less the time for which the core was taken away."""
        with Preemption() as preemption:
            seconds: float = self.block(call, calls)["seconds"]
        lost_seconds = preemption.seconds / calls
        return seconds - lost_seconds if lost_seconds < seconds else seconds


class CudaClock(Clock):
    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def time_on_device(self, call: Call, calls: int) -> dict[str, Any]:
        """Return the median seconds of a call between CUDA events, each from a cold L2 cache.

        Events cost host time, so blocks have none, and phases are timed in further calls. `ahead`
        is true if the host queued a call whole before the device began it. A call that syncs or
        fills the launch queue is not ahead, and its time includes waiting.
        """
        flush = torch.empty(L2_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
        # The device spins while the host queues a call: for the host's time, with a margin.
        head_start_seconds = min(0.05, 5e-4 + 1.5 * self.block(call, 1)["host_seconds"])

        def stall_and_flush() -> None:
            # Spinning in one thread neither heats the device nor fills its cache.
            torch.cuda._sleep(int(head_start_seconds * MAX_CLOCK_HERTZ))
            flush.zero_()

        spans, calls_ahead = [], 0
        for _ in range(calls):
            stall_and_flush()
            start = _record_event()
            call()
            spans.append((start, _record_event()))
            calls_ahead += not start.query()
            self.synchronize()
        samples: list[dict[str, float]] = []
        while len(samples) < calls and all(samples):  # one call shows that there are no phases
            stall_and_flush()
            samples.append(self._time_phases(call))
        return {
            "seconds": median(start.elapsed_time(end) / 1e3 for start, end in spans),
            "ahead": calls_ahead > calls / 2,
            "phases": {name: median(s.get(name, 0.0) for s in samples) for name in samples[0]},
        }

    def _time_phases(self, call: Call) -> dict[str, float]:
        phase.recorder = phases = _DevicePhases()
        try:
            call()
        finally:
            phase.recorder = None
        self.synchronize()
        seconds: dict[str, float] = {}
        for name, start, end in phases.spans:
            seconds[name] = seconds.get(name, 0.0) + start.elapsed_time(end) / 1e3
        return seconds


class Preemption:
    """Measures for how long the core is taken from this thread. It is 0 if the thread blocks."""

    seconds = share = 0.0

    def __enter__(self) -> Preemption:
        self._switches = _voluntary_switches()
        self._start, self._thread_start = monotonic(), thread_time()
        return self

    def __exit__(self, *_: object) -> None:
        elapsed = monotonic() - self._start
        if _voluntary_switches() == self._switches:
            self.seconds = max(0.0, elapsed - (thread_time() - self._thread_start))
            self.share = self.seconds / elapsed


class _HostPhases:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def start(self) -> float:
        return perf_counter()

    def stop(self, name: str, start: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start


class _DevicePhases:
    def __init__(self) -> None:
        self.start = _record_event
        self.spans: list[tuple[str, Any, Any]] = []

    def stop(self, name: str, start: Any) -> None:
        self.spans.append((name, start, _record_event()))


def _record_event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _voluntary_switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
