"""Stretches of calls in one process, with the time of the calls and the memory between them."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Any, Self

from torchtrend.model.cases import Case
from torchtrend.model.metrics import METRICS, Trial
from torchtrend.stats import cycles, growth
from torchtrend.stats.growth import DRIFT_CALLS, MAX_DRIFT_CALLS, Level
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.probe import memory
from torchtrend.worker.subjects.workloads.probes import Probes

# What still grows after so many calls or bytes is taken for a leak, and not for a cache.
MAX_GROWTH_CALLS, MAX_GROWTH_BYTES, MAX_FREE_MEMORY_SHARE = 10_000, 2**30, 0.1
MIN_DRIFT_CALLS = 300  # fewer would show only what the search for a cycle shows too
MAX_DRIFT_SECONDS = 4.0  # for following what may be drift
MIN_GROWTH_STRETCHES = 12  # for growth that is not yet a leak, however slow the calls
MIN_CYCLE_BLOCKS, MAX_BLOCKS = 12, 600  # in a stretch
MIN_BLOCK_SECONDS = 1e-5  # a shorter call is timed ten or a hundred at a time
MAX_RECOMPILATIONS = 10  # a case that goes on compiling is timed with that
# The memory of a case that starts processes is sampled this often, over so many calls or seconds.
SAMPLE_SECONDS, TREE_CALLS, TREE_SECONDS = 0.002, 50, 0.5
# Old garbage can pile up for as long as a loop runs, so every build gets the same number of calls.
PLAIN_LOOP_CALLS, PLAIN_LOOP_SECONDS = 1000, 4.0
MIN_GARBAGE_BYTES = METRICS["peak_memory"].floor / 4  # less, in a whole loop, changes no verdict


@dataclass(frozen=True)
class WatchSeconds:
    """How long a trial calls a case, to find each of three things."""

    cycle: float
    drift: float
    growth: float

    @classmethod
    def for_trials(cls, count: int) -> Self:
        """Share 6 s for cycles and 40 s for drift among a job's trials, within bounds for each."""
        cycle = min(max(6.0 / max(1, count), 0.01), 1.0)
        return cls(cycle, drift=max(3 * cycle, min(1.0, 40.0 / max(1, count))), growth=4.0)


class Watch:
    """Calls a case, but never lets it take more than a share of the memory or of its timeout."""

    def __init__(self, probes: Probes, case: Case, build: str, in_use: Sequence[Any]) -> None:
        """`in_use` holds the memory after each call so far."""
        self._probes, self._case, self._build = probes, case, build
        self.calls, self.seconds = len(in_use), 0.0
        self.memory = {
            place: [Level(calls, sizes[place]) for calls, sizes in enumerate(in_use, 1)]
            for place in in_use[0]
        }
        self.times: list[Level] = []
        self.faults_per_call = math.inf  # page faults tell how much a call allocates
        self.recompilations = self.compiled_by_call = 0
        self._garbage_bytes = 0

    @property
    def call_seconds(self) -> float:
        return min(level.value for level in self.times)

    def stretch(self, calls: int, fewest: int, most: int, seconds: float) -> list[float]:
        """Return the times of blocks of `calls` calls. Start again after a block that compiles."""
        while True:
            most = max(1, int(min(most, self._affordable_calls() / 3 / calls)))
            limits = {"fewest": min(fewest, most), "most": most, "seconds": seconds}
            reply = self._probes.ask(self._build, self._case, "stretch", calls=calls, **limits)
            self._record(calls, reply)
            self.recompilations += reply["graphs"]
            self.compiled_by_call = self.calls if reply["graphs"] else self.compiled_by_call
            if not reply["graphs"] or self.recompilations > MAX_RECOMPILATIONS:
                return [call_seconds * calls for call_seconds in reply["times"]]
            self.times = []

    def find_cycle(self, seconds: float) -> int:
        """Return how many calls it takes for costs that come only now and then to even out."""
        call_seconds = min(self.stretch(1, 1, 5, seconds))
        if call_seconds * MIN_CYCLE_BLOCKS > 4 * seconds:
            return 1
        calls: int = 10 ** max(0, math.ceil(math.log10(MIN_BLOCK_SECONDS / call_seconds)))
        times = self.stretch(calls, MIN_CYCLE_BLOCKS, MAX_BLOCKS, seconds)
        if not cycles.looks_uneven(times):
            return 1
        blocks = 4 * len(times)  # a pattern has to repeat several times to be believed
        times += self.stretch(calls, MIN_CYCLE_BLOCKS, blocks, 4 * blocks * median(times))
        length = cycles.cycle_length(times)
        return calls * length if length > 1 else 1

    def look_for_drift(self, seconds: float) -> None:
        """Make the calls that drift is measured over, if enough of them fit into `seconds`."""
        if self.call_seconds * MIN_DRIFT_CALLS <= seconds and self.calls < DRIFT_CALLS:
            self._add_calls(DRIFT_CALLS - self.calls, seconds - self.seconds)

    def follow_growth(self, seconds: float) -> None:
        """Keep calling while the time of a call grows, or for `seconds` while memory does."""
        while self._affordable_calls() >= 1:
            growing = list(filter(growth.is_growing, self.memory.values()))
            is_unproven = any(
                len(levels) < MIN_GROWTH_STRETCHES and not growth.leak(levels).value
                for levels in growing
            )
            may_leak = growing and self.calls < MAX_GROWTH_CALLS and self.seconds < seconds
            is_early = self.calls < MAX_DRIFT_CALLS and self.seconds < MAX_DRIFT_SECONDS
            is_worthwhile = may_leak or (is_early and growth.may_be_noise(self.times))
            if not (is_unproven or (is_worthwhile and self._affordable_calls() > self.calls / 2)):
                return
            self._add_calls(max(2, self.calls // 2), math.inf)

    def peak_with_children(self) -> int:
        """Sample the peak of all the case's processes, beyond what the fork server holds."""
        probe, fork_server = self._probes.processes[self._build].pids
        finished = threading.Event()

        def sample() -> list[int]:
            sizes = []
            while not finished.wait(SAMPLE_SECONDS):
                children = memory.descendants(probe)
                size = memory.together([fork_server, probe, *children])
                # A process that comes or goes between two readings changes each one's share.
                if children == memory.descendants(probe):
                    sizes.append(size)
            return sizes

        with ThreadPoolExecutor(1) as sampler:
            sizes = sampler.submit(sample)
            try:
                self.stretch(1, 1, TREE_CALLS, TREE_SECONDS)
            finally:
                finished.set()
        peak = max(map(min, pairwise(sizes.result())), default=0)
        return max(0, peak - memory.own(fork_server))

    def peaks_with_garbage(self) -> dict[str, Trial]:
        """Return by place what a plain loop adds at its peak, unless calls leave little garbage.

        If the loop is cut short, what the peak rose by in its second half is the error.
        """
        seconds = min(PLAIN_LOOP_SECONDS, self._probes.seconds_left(self._build, self._case) / 4)
        calls = min(PLAIN_LOOP_CALLS, seconds / self.call_seconds)
        if calls < 2 or calls * self._garbage_bytes / self.calls < MIN_GARBAGE_BYTES:
            return {}
        room_bytes = min(map(self._bytes_left, self.memory.values()))
        limits = {"calls": PLAIN_LOOP_CALLS, "seconds": seconds, "room_bytes": room_bytes}
        reply = self._probes.ask(self._build, self._case, "plain_loop", **limits)
        added = {}
        for place in self.memory:
            sizes, kept_bytes = reply["peaks"][place], max(0, reply["kept"][place])
            rise = sizes[-1] - sizes[(len(sizes) - 1) // 2] - kept_bytes / 2
            error = max(0.0, rise) if len(sizes) < PLAIN_LOOP_CALLS else 0.0
            added[place] = Trial(sizes[-1] - kept_bytes, error)
        return added

    @cached_property
    def _room_bytes(self) -> float:
        return min(MAX_GROWTH_BYTES, MAX_FREE_MEMORY_SHARE * available_bytes())

    def _bytes_left(self, levels: Sequence[Level]) -> float:
        return self._room_bytes - levels[-1].value + levels[0].value

    def _add_calls(self, calls: int, seconds: float) -> None:
        if seconds > 0:
            block_calls = math.ceil(calls / MAX_BLOCKS)
            seconds = min(seconds, self._probes.seconds_left(self._build, self._case) / 2)
            self.stretch(block_calls, 1, math.ceil(calls / block_calls), seconds)

    def _affordable_calls(self) -> float:
        seconds_left = self._probes.seconds_left(self._build, self._case)
        calls = seconds_left / 4 / self.times[-1].value if self.times else math.inf
        for levels in filter(growth.is_growing, self.memory.values()):
            calls = min(calls, max(1, self._bytes_left(levels) / growth.rate(levels)))
        return calls

    def _record(self, calls: int, reply: Any) -> None:
        for call_seconds in reply["times"]:
            self.calls += calls
            self.seconds += call_seconds * calls
            self.times.append(Level(self.calls, call_seconds))
        self._garbage_bytes += 0 if reply["graphs"] else reply["garbage_bytes"]
        faults = reply["faults"] / calls / len(reply["times"])
        self.faults_per_call = min(self.faults_per_call, faults)
        for place, levels in self.memory.items():
            levels.append(Level(self.calls, reply["in_use"][place]))
