"""Stretches of calls in one process, with the time of the calls and the memory between them."""

import math
from collections.abc import Sequence
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.stats import growth
from torchtrend.stats.growth import DRIFT_CALLS, MOST_DRIFT_CALLS, Level
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.measuring.probes import Probes

# What still grows after so many calls or bytes is taken for a leak, and not for a cache.
MOST_CALLS, MOST_BYTES, MOST_OF_FREE_MEMORY = 10_000, 2**30, 0.1
FEWEST_DRIFT_CALLS = 300  # fewer would show only what the usual stretch shows too
DRIFT_SECONDS = 4.0  # for following what may be drift
PROVING_STRETCHES = 12  # growth that is no leak yet gets so many, however slow the calls
MOST_BLOCKS = 600
MOST_RECOMPILES = 10  # a case that goes on compiling is timed with it


class Watch:
    """It never lets a case take more than a set share of the memory, or of its timeout."""

    def __init__(self, probes: Probes, case: Case, build: str, in_use: Sequence[Any]) -> None:
        """`in_use` is the memory after each call so far."""
        self._probes, self._case, self._build = probes, case, build
        self.calls, self.seconds = len(in_use), 0.0
        self.memory = {
            where: [Level(calls, sizes[where]) for calls, sizes in enumerate(in_use, 1)]
            for where in in_use[0]
        }
        self.times: list[Level] = []
        self.faults = math.inf  # page faults a call, which tell how much it allocates
        self.recompilations = self.compiled_by_call = 0
        self._room: float | None = None

    @property
    def call_seconds(self) -> float:
        return min(one.value for one in self.times)

    def stretch(self, calls: int, fewest: int, most: int, seconds: float) -> list[float]:
        """The times of blocks of so many calls. It starts again after one that has compiled."""
        while True:
            most = max(1, int(min(most, self._affordable_calls() / 3 / calls)))
            limits = {"fewest": min(fewest, most), "most": most, "seconds": seconds}
            reply = self._probes.ask(self._build, self._case, "stretch", calls=calls, **limits)
            self._record(calls, reply)
            self.recompilations += reply["graphs"]
            self.compiled_by_call = self.calls if reply["graphs"] else self.compiled_by_call
            if not reply["graphs"] or self.recompilations > MOST_RECOMPILES:
                return [each * calls for each in reply["times"]]
            self.times = []

    def look_for_drift(self, seconds: float) -> None:
        """Up to the calls that drift is measured over, if `seconds` in all give enough of them."""
        if self.call_seconds * FEWEST_DRIFT_CALLS <= seconds and self.calls < DRIFT_CALLS:
            self._go_on(DRIFT_CALLS - self.calls, seconds - self.seconds)

    def follow_growth(self, seconds: float) -> None:
        """While time still grows, or for `seconds` in all while memory does."""
        while self._affordable_calls() >= 1:
            growing = [its for its in self.memory.values() if growth.is_growing(its)]
            unproven = any(
                len(its) < PROVING_STRETCHES and not growth.leak(its).value for its in growing
            )
            leaks = growing and self.calls < MOST_CALLS and self.seconds < seconds
            young = self.calls < MOST_DRIFT_CALLS and self.seconds < DRIFT_SECONDS
            worthwhile = leaks or (young and growth.may_be_weather(self.times))
            if not (unproven or (worthwhile and self._affordable_calls() > self.calls / 2)):
                return
            self._go_on(max(2, self.calls // 2), math.inf)

    def _go_on(self, calls: int, seconds: float) -> None:
        if seconds > 0:
            block = math.ceil(calls / MOST_BLOCKS)
            left = self._probes.seconds_left(self._build, self._case) / 2
            self.stretch(block, 1, math.ceil(calls / block), min(seconds, left))

    def _affordable_calls(self) -> float:
        left = self._probes.seconds_left(self._build, self._case)
        calls = left / 4 / self.times[-1].value if self.times else math.inf
        for its in filter(growth.is_growing, self.memory.values()):
            self._room = self._room or min(MOST_BYTES, MOST_OF_FREE_MEMORY * available_bytes())
            calls = min(
                calls, max(1, (self._room - its[-1].value + its[0].value) / growth.rate(its))
            )
        return calls

    def _record(self, calls: int, reply: Any) -> None:
        for each in reply["times"]:
            self.calls += calls
            self.seconds += each * calls
            self.times.append(Level(self.calls, each))
        self.faults = min(self.faults, reply["faults"] / calls / len(reply["times"]))
        for where, its in self.memory.items():
            its.append(Level(self.calls, reply["in_use"][where]))
