"""Files that several processes share: locks, and writes that a reader sees whole or not at all.

The locks are the kernel's `flock`, so they are released when their holder dies. The `filelock`
library would not serve: it has no shared `flock`, and environments and GPU rounds need one.
"""

import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.05  # a blocking `flock` could not be cancelled, so waiters poll


class FileLock:
    """An open lock file. Leaving the `with` block releases the lock, if it was taken."""

    def __init__(self, path: Path, *, all_users: bool = False) -> None:
        """With `all_users`, the file may lie in a folder such as /tmp and belong to anybody."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if not all_users:
            # NFS wants read access for a shared lock, and write access for an exclusive one.
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            return
        # Create and open in two steps: Linux refuses O_CREAT on another user's file in /tmp.
        with suppress(FileExistsError):
            new_file = os.open(path, os.O_CREAT | os.O_EXCL)
            os.fchmod(new_file, 0o666)
            os.close(new_file)
        self._file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._file)

    def try_acquire(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self._file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def touch(self) -> None:
        os.utime(self._file)

    def seconds_untouched(self) -> float:
        return time.time() - os.fstat(self._file).st_mtime


@contextmanager
def locked(
    path: Path, *, shared: bool = False, waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Wait for the lock and hold it. `waiting` is called meanwhile, and may raise to give up."""
    with FileLock(path) as lock:
        while not lock.try_acquire(shared=shared):
            waiting()
            time.sleep(POLL_SECONDS)
        yield


@contextmanager
def locked_if_free(path: Path) -> Iterator[bool]:
    """Try to take the exclusive lock without waiting, and yield True if that worked."""
    with FileLock(path) as lock:
        yield lock.try_acquire()


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
