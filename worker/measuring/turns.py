"""Measuring processes on one host take turns, a round at a time."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from torchtrend.errors import TorchtrendError

POLL_SECONDS = 0.05
TOUCH_SECONDS = 1.0
PAUSED_SECONDS = 20  # a holder that has not touched its lock for this long disturbs nobody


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
def only_worker(folder: Path, card: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder / f"torchtrend-{card.replace('/', '-')}.worker") as file:
        if not _try(file, fcntl.LOCK_EX):
            raise TorchtrendError(f"A worker already has the card {card}. Choose another --device.")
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
    """Where the holder has been paused, all others move on to the next lock of a row."""
    for number in count():
        with _opened(Path(f"{path}{number or ''}")) as file:
            if _wait_for(file, mode, waiting):
                with _touching(file):
                    yield
                return


def _wait_for(file: int, mode: int, waiting: Callable[[], None]) -> bool:
    stale_looks = 0
    while not _try(file, mode):
        stale = time.time() - os.fstat(file).st_mtime > PAUSED_SECONDS
        stale_looks = stale_looks + 1 if stale else 0
        if stale_looks > 5:  # and not a holder that has only just come
            return False
        waiting()
        time.sleep(POLL_SECONDS)
    return True


@contextmanager
def _touching(file: int) -> Iterator[None]:
    over = threading.Event()

    def touch() -> None:
        while not over.wait(TOUCH_SECONDS):
            os.utime(file)

    os.utime(file)
    thread = threading.Thread(target=touch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    # Created apart from opening: Linux refuses O_CREAT on another user's file in /tmp.
    with suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o666)
        os.close(made)
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield file
    finally:
        os.close(file)


def _try(file: int, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
