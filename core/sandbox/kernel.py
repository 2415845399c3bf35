"""Access to the kernel: the C functions that Python 3.11 does not wrap, and /proc."""

import ctypes
import os
from typing import NoReturn

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x400, 0x1000
WAIT_ALL = 0x40000000  # __WALL: threads as well as processes

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    c_arguments = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*c_arguments)
    if result == -1:
        fail(ctypes.get_errno())
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def fail(number: int, path: str | None = None) -> NoReturn:
    """Raise the OSError that belongs to an error number."""
    raise OSError(number, os.strerror(number), path)


def proc_fields(pid: int, name: str) -> dict[bytes, bytes]:
    """Return the `key: value` lines of a process's file in /proc."""
    with open(f"/proc/{pid}/{name}", "rb") as lines:
        return dict(line.partition(b":")[::2] for line in lines)


def signed(register: int) -> int:
    """Return the C `int` that the low half of a register holds."""
    return (register & 0x7FFFFFFF) - (register & 0x80000000)
