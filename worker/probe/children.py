"""The processes that a case starts, which must not outlive its probe."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress

from torchtrend.worker.probe import memory

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """A daemon that leaves its parent then stays among this process's descendants."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def on_parents_death(number: int) -> None:
    _prctl(PR_SET_PDEATHSIG, int(number))


def wait_for(pid: int) -> int:
    """Its exit status, or minus the signal that ended it. Orphans are reaped meanwhile."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def end_all() -> None:
    while True:
        killed = False
        for pid in memory.descendants(os.getpid()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killed = True
        if not killed:
            return
        with suppress(ChildProcessError):
            os.wait()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
