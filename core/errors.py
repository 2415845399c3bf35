"""Errors whose message is meant for the user: what happened, to which thing, what to do next."""

import difflib
import re
from collections.abc import Iterable

DISK_FULL = (
    "A write failed because the disk is full. Free some space and run the command again. "
    "torchtrend writes to TORCHTREND_HOME, TORCHTREND_ENVS, TMPDIR and where you send its output."
)
_SIGNS_OF_A_FULL_DISK = (
    "No space left on device",  # the C library, and so Python, Postgres and compilers
    "Disk quota exceeded",
    "database or disk is full",  # SQLite
    "No usable temporary directory",  # tempfile
    # torch.save and NumPy's tofile drop the errno.
    "PytorchStreamWriter failed writing file",
    "RuntimeError: basic_ios::clear: iostream error",
    r"OSError: \d+ requested and \d+ written",
)


class TorchtrendError(Exception):
    """An error that is shown to the user as a message, without a traceback."""


class UsageError(TorchtrendError):
    """The request itself is wrong: exit status 2, HTTP 422."""


class NotFoundError(TorchtrendError):
    """The requested thing does not exist: HTTP 404."""


class TooManyError(TorchtrendError):
    """A limit has been reached, for now: HTTP 429."""


class DiskFullError(TorchtrendError):
    """A write failed for lack of room, which says nothing of any build."""

    def __init__(self, message: str = DISK_FULL) -> None:
        super().__init__(message)


class Stopped(Exception):
    """Raised to stop a job that was cancelled, or that was given to another worker."""


def is_disk_full(error: BaseException | str | None) -> bool:
    """True if the error comes from a full disk. Libraries pass that on only in their text."""
    if isinstance(error, DiskFullError):
        return True
    if isinstance(error, BaseException):
        original = getattr(error, "orig", error)  # SQLAlchemy's own text quotes the values
        # SQLite cannot grow its shared-memory file, and calls that an I/O error.
        if getattr(original, "sqlite_errorname", None) == "SQLITE_IOERR_SHMSIZE":
            return True
        return is_disk_full(str(original)) or is_disk_full(error.__cause__ or error.__context__)
    return any(re.search(sign, error or "") for sign in _SIGNS_OF_A_FULL_DISK)


def suggest_closest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names most like `name`, or "" if none is close."""
    matches = difflib.get_close_matches(name, sorted(set(known)), n=3, cutoff=0.5)
    return f" Closest: {', '.join(matches)}." if matches else ""
