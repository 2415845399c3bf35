"""Holding a program's turn back while other work on the host has the cores that it needs.

Threads wait for each other, so steps that lack one core take many times as long. A step's mean
cannot leave those out, since it must keep the program's own heavy steps.
"""

import os
from pathlib import Path
from time import monotonic, sleep

LOAD = Path("/proc/loadavg")
PATIENCE_SECONDS, PATIENCE_SHARE = 5.0, 0.04  # in one round, and at most that share of a budget
LOOK_SECONDS = 0.002


class Neighbours:
    def __init__(self, budget_seconds: float | None = None) -> None:
        self._patience = PATIENCE_SECONDS
        if budget_seconds:
            self._patience = min(PATIENCE_SECONDS, PATIENCE_SHARE * budget_seconds)
        self._spare_cores, self._seconds_left = 0, 0.0

    def begin_round(self, threads: int) -> None:
        self._spare_cores = max(0, (os.cpu_count() or threads) - threads)
        self._seconds_left = self._patience if threads > 1 else 0.0

    def wait(self) -> None:
        """Wait until the cores are free. Work that never pauses is soon waited for no more."""
        if self._seconds_left <= 0:
            return
        deadline = monotonic() + self._seconds_left
        while _running_tasks() - 1 > self._spare_cores and monotonic() < deadline:
            sleep(LOOK_SECONDS)
        if deadline <= monotonic() and self._seconds_left > self._patience / 2:
            self._patience /= 2
        self._seconds_left = deadline - monotonic()


def _running_tasks() -> int:
    """Return the number of threads on the host that run or want to, including this one."""
    return int(LOAD.read_text().split()[3].partition("/")[0])
