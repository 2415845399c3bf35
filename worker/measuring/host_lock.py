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
def host_lock(folder: Path, card: str | None, waiting: Callable[[], None]) -> Iterator[None]:
    """A CPU round has the host to itself. A CUDA round has its card, and shares the host."""
    with ExitStack() as held:
        if card is not None:
            held.enter_context(_in_order(_of_card(folder, card, "lock"), False, waiting))
        held.enter_context(_in_order(folder / "torchtrend-host.lock", card is not None, waiting))
        yield


@contextmanager
def only_worker(folder: Path, card: str) -> Iterator[None]:
    with FileLock(_of_card(folder, card, "worker"), all_users=True) as lock:
        if not lock.try_acquire():
            raise TorchtrendError(f"A worker already has the card {card}. Choose another --device.")
        yield


@contextmanager
def free_cores(folder: Path, cores: Sequence[int], wanted: int) -> Iterator[list[int]]:
    """The first so many on which no other card's round is timed, or none if there are too few."""
    with ExitStack() as held:
        taken: list[int] = []
        for core in cores:
            if len(taken) < wanted:
                lock = FileLock(folder / f"torchtrend-core-{core}.lock", all_users=True)
                taken += [core] * held.enter_context(lock).try_acquire()
        yield taken if len(taken) == wanted else []


def _of_card(folder: Path, card: str, suffix: str) -> Path:
    return folder / f"torchtrend-{card.replace('/', '-')}.{suffix}"


@contextmanager
def _in_order(path: Path, shared: bool, waiting: Callable[[], None]) -> Iterator[None]:
    """Whoever waits holds the gate, so that a process cannot end its turn and start the next."""
    with ExitStack() as held:
        with _lock(path.with_suffix(".gate"), False, waiting):
            held.enter_context(_lock(path, shared, waiting))
        yield


@contextmanager
def _lock(path: Path, shared: bool, waiting: Callable[[], None]) -> Iterator[None]:
    """Where the holder has been paused, all others move on to the next lock of a row."""
    for number in count():
        with FileLock(Path(f"{path}{number or ''}"), all_users=True) as lock:
            if _wait_for(lock, shared, waiting):
                with _touching(lock):
                    yield
                return


def _wait_for(lock: FileLock, shared: bool, waiting: Callable[[], None]) -> bool:
    stale_looks = 0
    while not lock.try_acquire(shared=shared):
        stale_looks = stale_looks + 1 if lock.seconds_untouched() > PAUSED_SECONDS else 0
        if stale_looks > 5:  # and not a holder that has only just come
            return False
        waiting()
        time.sleep(POLL_SECONDS)
    return True


@contextmanager
def _touching(lock: FileLock) -> Iterator[None]:
    over = threading.Event()

    def touch() -> None:
        while not over.wait(TOUCH_SECONDS):
            lock.touch()

    lock.touch()
    thread = threading.Thread(target=touch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
