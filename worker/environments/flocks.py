"""Shared and exclusive file locks, which the kernel releases when their holder dies."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from torchtrend.worker.environments.commands import TICK_SECONDS


@contextmanager
def hold(path: Path, *, shared: bool, waiting: Callable[[], None]) -> Iterator[None]:
    with _open(path) as file:
        while not _take(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            waiting()
            time.sleep(TICK_SECONDS)
        yield


@contextmanager
def hold_if_free(path: Path) -> Iterator[bool]:
    """Yields whether the exclusive lock could be had at once."""
    with _open(path) as file:
        yield _take(file, fcntl.LOCK_EX)


def _open(path: Path) -> IO[str]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("a+")  # NFS wants read access for a shared lock, write for an exclusive one


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
