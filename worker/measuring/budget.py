"""The time that a job's rounds may take, and what they have cost so far."""

import math
from collections.abc import Callable, Collection
from statistics import fmean

from torchtrend.stats.schedule import MAX_TURN_SECONDS, MIN_TURN_SECONDS, Need
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE

# With no budget, later rounds may take this many times the first six's time, or these seconds.
REFINING_FACTOR, REFINING_SECONDS = 1.25, 30.0
LIKELY_REFINING_SHARE = 0.5  # the share of that which a run tends to use


class Budget:
    """Without a number of seconds, the limit follows from the cost of the first rounds."""

    def __init__(self, clock: Callable[[], float], seconds: float | None) -> None:
        self._clock, self.seconds = clock, seconds
        self._started = clock()
        self._deadline = self._started + (seconds or math.inf)
        self._startups: list[float] = []  # the seconds of starting processes, for each round
        self.rounds_done = 0
        self.last_round_seconds = 0.0

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._clock()

    @property
    def startup_seconds(self) -> float:
        """The mean over two rounds, since only every second one may have to import torch."""
        return fmean(self._startups[-2:] or [0.0])

    def add_first_startup(self, lanes: int) -> None:
        """Extend the budget by the time so far: an import from a cold disk can outlast it."""
        seconds = self._clock() - self._started
        self._startups.append(seconds / lanes)
        self._deadline += seconds

    def add_startup(self, seconds: float, lanes: int) -> None:
        if self.rounds_done:  # the first round reuses the import of the first runs
            self._startups.append(seconds / lanes)

    def add_round(self, seconds: float, lanes: int) -> None:
        before, now = self.rounds_done, self._clock()
        self.rounds_done, self.last_round_seconds = before + lanes, seconds
        if self.seconds is None and before < ROUNDS_FOR_A_CHANGE <= self.rounds_done:
            self._deadline = now + _refining_seconds(now - self._started)

    def turn_seconds(self, turns: int, lanes: int) -> float:
        """Return the time of one turn. Start-up costs the same for any number, so few are long."""
        startup = self.startup_seconds * lanes
        wanted = min(max(startup / turns, MIN_TURN_SECONDS), MAX_TURN_SECONDS)
        affordable = self.seconds_for_timing() * lanes / self._rounds_due / 2 / turns
        return max(0.0, min(wanted, affordable))

    def seconds_for_timing(self) -> float:
        """Return the time left, less the start-ups of the rounds that a verdict still needs."""
        return self.seconds_left - self._rounds_due * self.startup_seconds

    def estimate_seconds_left(self, needs: Collection[Need]) -> float:
        rounds = max((need.rounds for need in needs), default=0)
        seconds = sum(need.seconds for need in needs) + rounds * self.startup_seconds
        if needs and self.rounds_done < ROUNDS_FOR_A_CHANGE:  # these cover only the first rounds
            first_rounds = self._clock() - self._started + seconds
            seconds += LIKELY_REFINING_SHARE * _refining_seconds(first_rounds)
        return max(0.0, min(self.seconds_left, seconds))

    @property
    def _rounds_due(self) -> int:
        return max(1, ROUNDS_FOR_A_CHANGE - self.rounds_done)


def _refining_seconds(first_rounds_seconds: float) -> float:
    return max(REFINING_FACTOR * first_rounds_seconds, REFINING_SECONDS)
