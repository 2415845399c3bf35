"""A clock for limits and budgets, which stands still while this process is suspended."""

import os
import threading
import time

TICK_SECONDS = 0.5
GAP_SECONDS = 2.0  # with no tick for so long, the process was not running


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at: float | None = None
        self._suspended = 0.0

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._read_at is None:
                threading.Thread(target=self._tick, name="awake", daemon=True).start()
            elif now - self._read_at > GAP_SECONDS:
                self._suspended += now - self._read_at
            self._read_at = now
            return now - self._suspended

    def _tick(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self.read()


_clocks: dict[int, _Clock] = {}  # by process, since a fork does not inherit the ticking thread


def monotonic() -> float:
    pid = os.getpid()
    return (_clocks.get(pid) or _clocks.setdefault(pid, _Clock())).read()
