"""Measuring processes on one host take turns, a round at a time."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.05


@contextmanager
def host_turn(folder: Path, card: str | None, waiting: Callable[[], None]) -> Iterator[None]:
    """A CPU round has the host to itself. A CUDA round has its card, and shares the host."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        if card is not None:
            its_lock = folder / f"torchtrend-{card.replace('/', '-')}.lock"
            held.enter_context(_in_order(its_lock, fcntl.LOCK_EX, waiting))
        mode = fcntl.LOCK_SH if card else fcntl.LOCK_EX
        held.enter_context(_in_order(folder / "torchtrend-host.lock", mode, waiting))
        yield


@contextmanager
def _in_order(path: Path, mode: int, waiting: Callable[[], None]) -> Iterator[None]:
    """Whoever waits holds the gate, so that a process cannot end its turn and start the next."""
    with ExitStack() as held:
        with _lock(path.with_suffix(".gate"), fcntl.LOCK_EX, waiting):
            held.enter_context(_lock(path, mode, waiting))
        yield


@contextmanager
def _lock(path: Path, mode: int, waiting: Callable[[], None]) -> Iterator[None]:
    # Created apart from opening: Linux refuses O_CREAT on another user's file in /tmp.
    with suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o444)
        os.close(made)
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while not _try(file, mode):
            waiting()
            time.sleep(POLL_SECONDS)
        yield
    finally:
        os.close(file)


def _try(file: int, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
