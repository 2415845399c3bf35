"""Measuring processes on one host take turns, a round at a time."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from torchtrend.errors import TorchtrendError
from torchtrend.files import POLL_SECONDS, FileLock

TOUCH_SECONDS = 1.0
PAUSED_SECONDS = 20  # a holder that has not touched its lock for this long disturbs nobody


@contextmanager
def host_lock(folder: Path, card: str | None, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold the whole host for a CPU round, or a card and a share of the host for a CUDA round."""
    with ExitStack() as stack:
        if card is not None:
            stack.enter_context(_fair_lock(_card_file(folder, card, "lock"), False, on_wait))
        stack.enter_context(_fair_lock(folder / "torchtrend-host.lock", card is not None, on_wait))
        yield


@contextmanager
def only_worker(folder: Path, card: str) -> Iterator[None]:
    with FileLock(_card_file(folder, card, "worker"), all_users=True) as lock:
        if not lock.try_acquire():
            raise TorchtrendError(f"A worker already has the card {card}. Choose another --device.")
        yield


@contextmanager
def free_cores(folder: Path, cores: Sequence[int], number: int) -> Iterator[list[int]]:
    """Reserve `number` cores on which no other card's round is timed, or none if too few are."""
    with ExitStack() as stack:
        taken: list[int] = []
        for core in cores:
            if len(taken) < number:
                lock = FileLock(folder / f"torchtrend-core-{core}.lock", all_users=True)
                if stack.enter_context(lock).try_acquire():
                    taken.append(core)
        yield taken if len(taken) == number else []


def _card_file(folder: Path, card: str, suffix: str) -> Path:
    return folder / f"torchtrend-{card.replace('/', '-')}.{suffix}"


@contextmanager
def _fair_lock(path: Path, shared: bool, on_wait: Callable[[], None]) -> Iterator[None]:
    """Take a lock fairly. A waiter holds the gate, so the holder cannot take it again at once."""
    with ExitStack() as stack:
        with _lock(path.with_suffix(".gate"), False, on_wait):
            stack.enter_context(_lock(path, shared, on_wait))
        yield


@contextmanager
def _lock(path: Path, shared: bool, on_wait: Callable[[], None]) -> Iterator[None]:
    """Take a lock. If its holder has been paused, all others move on to the next of a series."""
    for number in count():
        with FileLock(Path(f"{path}{number or ''}"), all_users=True) as lock:
            if _wait_for(lock, shared, on_wait):
                with _touching(lock):
                    yield
                return


def _wait_for(lock: FileLock, shared: bool, on_wait: Callable[[], None]) -> bool:
    stale_polls = 0
    while not lock.try_acquire(shared=shared):
        stale_polls = stale_polls + 1 if lock.seconds_untouched() > PAUSED_SECONDS else 0
        if stale_polls > 5:  # and not a holder that has only just come
            return False
        on_wait()
        time.sleep(POLL_SECONDS)
    return True


@contextmanager
def _touching(lock: FileLock) -> Iterator[None]:
    released = threading.Event()

    def touch() -> None:
        while not released.wait(TOUCH_SECONDS):
            lock.touch()

    lock.touch()
    thread = threading.Thread(target=touch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
