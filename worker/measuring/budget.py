"""The time that a job's rounds may take, and what they have cost so far."""

import math
from collections.abc import Callable, Collection
from statistics import fmean

from torchtrend.stats import schedule
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE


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
            self._deadline = now + schedule.refining_seconds(now - self._started)

    def turn_seconds(self, turns: int, lanes: int) -> float:
        """Return how long each case may be timed in each build, in the next round."""
        startup, left = self.startup_seconds * lanes, self.seconds_left * lanes
        return schedule.turn_seconds(max(1, turns), startup, left, self.rounds_done)

    def seconds_for_timing(self) -> float:
        """Return the time left, less the start-ups of the rounds that a verdict still needs."""
        rounds = max(1, ROUNDS_FOR_A_CHANGE - self.rounds_done)
        return self.seconds_left - rounds * self.startup_seconds

    def estimate_seconds_left(self, needs: Collection[schedule.Need]) -> float:
        spent, early = self._clock() - self._started, self.rounds_done < ROUNDS_FOR_A_CHANGE
        estimate = schedule.seconds_left(needs, self.startup_seconds, spent, early)
        return max(0.0, min(self.seconds_left, estimate))
