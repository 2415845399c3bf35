"""Timing a block of calls on a CPU or on a CUDA device."""

from __future__ import annotations

import resource
import statistics
from itertools import repeat
from time import monotonic, perf_counter, thread_time
from typing import Any, Callable

import torch

from torchtrend import phase

Call = Callable[[], Any]
L2_FLUSH_BYTES = 256 * 2**20  # larger than any card's L2
# The device is held for the host's time for a call, with a margin, while the host queues that call.
LEAD_FACTOR, LEAD_SECONDS, MOST_LEAD_SECONDS = 1.5, 5e-4, 0.05
FASTEST_CLOCK_HERTZ = 3e9


class HostPhases:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def start(self) -> float:
        return perf_counter()

    def stop(self, name: str, started: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - started


class Clock:
    """The CPU's clock, on which a call is over when it returns."""

    def drain(self) -> None:
        pass

    def block(self, call: Call, calls: int) -> dict[str, Any]:
        phase.recorder = phases = HostPhases()
        fours, rest = repeat(None, calls // 4), repeat(None, calls % 4)
        try:
            self.drain()
            start = perf_counter()
            for _ in fours:  # unrolled, so that the loop costs less than timeit's
                call()
                call()
                call()
                call()
            for _ in rest:
                call()
            returned = perf_counter()
            self.drain()
            end = perf_counter()
        finally:
            phase.recorder = None
        return {
            "seconds": (end - start) / calls,
            "host_seconds": (returned - start) / calls,
            "phases": {name: seconds / calls for name, seconds in phases.seconds.items()},
        }

    def own_seconds(self, call: Call, calls: int) -> float:
        """A block's time a call, less the time for which the core was taken from this thread."""
        absence = Absence()
        absence.start()
        seconds: float = self.block(call, calls)["seconds"]
        absence.stop()
        taken = absence.seconds / calls
        return seconds - taken if taken < seconds else seconds


class Absence:
    """For how long the core was taken from this thread. Not at all, where it waited on purpose."""

    seconds = share = 0.0

    def start(self) -> None:
        self._waits, self._wall, self._own = _waits(), monotonic(), thread_time()

    def stop(self) -> None:
        passed = monotonic() - self._wall
        if _waits() == self._waits:
            self.seconds = max(0.0, passed - (thread_time() - self._own))
            self.share = self.seconds / passed


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class DevicePhases:
    def __init__(self, mark: Callable[[], Any]) -> None:
        self.start = mark
        self.spans: list[tuple[str, Any, Any]] = []

    def stop(self, name: str, started: Any) -> None:
        self.spans.append((name, started, self.start()))


class CudaClock(Clock):
    def __init__(self, backend: Any = torch) -> None:
        self._torch = backend

    def drain(self) -> None:
        self._torch.cuda.synchronize()

    def device_time(self, call: Call, calls: int) -> dict[str, Any]:
        """Median time between events on the device, each call starting with a cold L2.

        Events cost host time, so this is apart from the blocks. The whole call is timed without
        its phases' events in it. `ahead` says whether calls were queued whole before the device
        began them. One that syncs or fills the launch queue is not, and its time includes waiting.
        """
        flush = self._torch.empty(L2_FLUSH_BYTES // 4, dtype=self._torch.int32, device="cuda")
        launching = self.block(call, 1)["host_seconds"]
        lead = min(MOST_LEAD_SECONDS, LEAD_SECONDS + LEAD_FACTOR * launching)
        whole: list[tuple[Any, Any]] = []
        ahead = 0
        for _ in range(calls):
            self._hold_device(lead)
            flush.zero_()
            start = self._mark()
            call()
            whole.append((start, self._mark()))
            ahead += not start.query()
            self.drain()
        passes: list[dict[str, float]] = []
        while len(passes) < calls and all(passes):  # one pass shows that there are no phases
            self._hold_device(lead)
            flush.zero_()
            passes.append(self._phases(call))
        return {
            "seconds": statistics.median(start.elapsed_time(end) / 1e3 for start, end in whole),
            "ahead": ahead > calls / 2,
            "phases": {
                name: statistics.median(one.get(name, 0.0) for one in passes) for name in passes[0]
            },
        }

    def _hold_device(self, seconds: float) -> None:
        """For at least so long. It spins in one thread, which neither heats it nor fills its L2."""
        self._torch.cuda._sleep(int(seconds * FASTEST_CLOCK_HERTZ))

    def _phases(self, call: Call) -> dict[str, float]:
        phase.recorder = phases = DevicePhases(self._mark)
        try:
            call()
        finally:
            phase.recorder = None
        self.drain()
        seconds: dict[str, float] = {}
        for name, start, end in phases.spans:
            seconds[name] = seconds.get(name, 0.0) + start.elapsed_time(end) / 1e3
        return seconds

    def _mark(self) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        event.record()
        return event
