"""Sampling a child's program counter with no privileges: stop it, ask /proc, and let it go on."""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

PAUSE_SECONDS = 0.0001, 0.0005  # at random, so that it cannot keep step with a loop
STOPPING_SECONDS = 0.05
OUTSIDE_A_SYSTEM_CALL = "-1"


def refusal(pid: int) -> str | None:
    """Return why the process cannot be sampled, which takes the right to trace it, or None."""
    try:
        Path(f"/proc/{pid}/syscall").read_text()
    except OSError as error:
        return error.strerror
    return None


@contextmanager
def sampling(pid: int, addresses: Counter[int]) -> Iterator[None]:
    """Count the addresses at which the process is found, for the duration of the block."""
    done = threading.Event()

    def sample() -> None:
        with suppress(OSError):  # it has died, which whoever waits for it will hear
            while not done.wait(random.uniform(*PAUSE_SECONDS)):
                os.kill(pid, signal.SIGSTOP)
                try:
                    addresses.update(_busy_addresses(pid))
                finally:
                    os.kill(pid, signal.SIGCONT)

    with ThreadPoolExecutor(1) as thread:
        sampler = thread.submit(sample)
        try:
            yield
        finally:
            done.set()
    sampler.result()


def _busy_addresses(pid: int) -> list[int]:
    """Return the addresses at which its threads compute, or else where its main thread waits."""
    states = {thread.name: _state(thread) for thread in Path(f"/proc/{pid}/task").iterdir()}
    busy = [words for words in states.values() if words[:1] == [OUTSIDE_A_SYSTEM_CALL]]
    return [int(words[-1], 16) for words in busy or [states[str(pid)]] if words]


def _state(thread: Path) -> list[str]:
    """Return a thread's state: the number of its system call first, its program counter last."""
    deadline = time.monotonic() + STOPPING_SECONDS
    with suppress(FileNotFoundError, ProcessLookupError):
        while time.monotonic() < deadline:
            if (words := (thread / "syscall").read_text().split()) != ["running"]:
                return words
            os.sched_yield()
    return []
