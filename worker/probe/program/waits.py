"""Where a program's main thread waits, as seen by a thread of ours during its first run."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from torchtrend.worker.probe.program import cards, channel, sources
from torchtrend.worker.probe.program.progress import rank

SAMPLE_SECONDS, REPORT_SECONDS = 0.003, 0.5
WAITING_SHARE = 0.7  # of the time between two samples
_sampled_processes: set[int] = set()


def start_sampling() -> None:
    if os.getpid() not in _sampled_processes:
        _sampled_processes.add(os.getpid())
        sampler = _Sampler()
        atexit.register(sampler.stop)
        _thread.start_new_thread(sampler.run, ())  # which the program's own lists of threads omit


class _Sampler:
    def __init__(self) -> None:
        self._thread, self._is_stopped = threading.main_thread().ident or 0, False
        self._cpu_clock = time.pthread_getcpuclockid(self._thread)
        self._task = Path(f"/proc/{os.getpid()}/task/{os.getpid()}")
        self._files = [self._open("schedstat"), self._open("stat")]
        self._places: Counter[tuple[str, str | None]] = Counter()
        self._started = channel.clock()
        self._line: str | None = None  # of the user's, at the last report

    def run(self) -> None:
        with suppress(Exception):  # the program may close our files, or be on its way out
            at = reported_at = channel.clock()
            busy = self._busy_seconds()
            while not self._is_stopped:
                time.sleep(SAMPLE_SECONDS)
                now, now_busy = channel.clock(), self._busy_seconds()
                waited = (now - at) - (now_busy - busy)
                if waited > WAITING_SHARE * (now - at) and (place := self._place())[0] != "card":
                    self._places[place] += waited  # type: ignore[assignment]
                if now - reported_at > REPORT_SECONDS:
                    self._line, reported_at = self._place()[1], now
                    self._report()
                at, busy = now, now_busy

    def stop(self) -> None:
        self._is_stopped = True
        self._report()

    def _report(self) -> None:
        seconds = channel.clock() - self._started
        places = [[*place, waited / seconds] for place, waited in self._places.most_common(3)]
        channel.send("waits", places=places, line=self._line, pid=os.getpid())

    def _open(self, name: str) -> int | None:
        with suppress(OSError):  # some kernels keep no statistics of scheduling
            return os.open(self._task / name, os.O_RDONLY)
        return None

    def _read(self, index: int) -> bytes:
        file = self._files[index]
        return b"" if file is None else os.pread(file, 1024, 0)

    def _busy_seconds(self) -> float:
        """Return the time for which the thread has run, or has been ready to."""
        ready_nanoseconds = int((self._read(0).split() or [b"0", b"0"])[1])
        return time.clock_gettime(self._cpu_clock) + ready_nanoseconds / 1e9

    def _place(self) -> tuple[str, str | None]:
        """Return what the thread is waiting for, and the user's line that it is at."""
        frame: FrameType | None = sys._current_frames().get(self._thread)
        files: list[Any] = []
        source = None
        while frame:
            files.append(frame.f_code.co_filename)
            if source is None and (name := sources.shown_name(files[-1])):
                source = f"{name}:{frame.f_lineno}"
            frame = frame.f_back
        if any("/torch/utils/data/" in file for file in files):
            return "loader", source
        # It may sleep in the driver, or while another thread runs the backward pass on the card
        # (`Engine::thread_init` in torch/csrc/autograd/engine.cpp). Profiles explain those.
        if cards.were_used() and "/torch/distributed/" not in files[0]:
            return "card", source
        if self._read(1).rpartition(b") ")[2].startswith(b"D"):
            return "disk", source
        in_collective = any(
            f"/torch/{part}/" in files[0] for part in ("distributed", "autograd", "nn/parallel")
        )
        return "rank" if in_collective and rank() is not None else "other", source
