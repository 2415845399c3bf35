"""Temporary folders that are removed when their process ends, even if it is killed."""

import fcntl
import os
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

PREFIX, MARKER = "torchtrend-", ".scratch"
# `read` returns when no process has the pipe open. The retry is for a file that a dying process
# still writes, and for read-only folders.
CLEANUP_SCRIPT = """
trap '' HUP INT TERM
read _
rm -rf -- "$FOLDER" || { sleep 0.5; chmod -R u+rwX -- "$FOLDER"; rm -rf -- "$FOLDER"; }
"""


class Scratch:
    """A new folder that lasts for as long as any process has the descriptor `lease` open."""

    def __init__(self, parent: Path | None = None) -> None:
        parent = (parent or Path(tempfile.gettempdir())).resolve()
        _remove_abandoned(parent)
        self.folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        self._cleaner, self.lease = _start_cleaner(self.folder)
        try:
            (self.folder / MARKER).touch()
        except OSError:
            self.__exit__()
            raise

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.lease)
        self._cleaner.wait()


def _start_cleaner(folder: Path) -> tuple[subprocess.Popen[bytes], int]:
    """Start the process that will remove the folder, and return it with the folder's lease."""
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails if the folder has a cleaner
        read_end, lease = os.pipe()
        with os.fdopen(read_end, "rb"):
            cleaner = subprocess.Popen(
                ["/bin/sh", "-c", CLEANUP_SCRIPT],
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"FOLDER": str(folder), "PATH": os.environ.get("PATH", "") + f":{os.defpath}"},
                pass_fds=[lock],
                start_new_session=True,
            )
        return cleaner, lease
    finally:
        os.close(lock)


@cache
def _remove_abandoned(parent: Path) -> None:
    """Remove the folders whose cleaner was killed too, as when a container is stopped."""
    for marker in parent.glob(f"{PREFIX}*/{MARKER}"):
        with suppress(OSError):
            if marker.parent.lstat().st_uid == os.getuid():
                cleaner, lease = _start_cleaner(marker.parent)
                os.close(lease)
                cleaner.wait()
