"""Making sure that no process which a case starts outlives its probe."""

from __future__ import annotations

import ctypes
import os
import signal
from contextlib import suppress

from torchtrend.worker.probe import memory

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36  # from <sys/prctl.h>


def adopt_orphans() -> None:
    """Keep a daemon that leaves its parent among this process's descendants."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(signal_number: int) -> None:
    _prctl(PR_SET_PDEATHSIG, int(signal_number))


def wait_for(pid: int) -> int:
    """Return a child's exit status, or minus the signal that ended it. Reap orphans meanwhile."""
    while True:
        ended_pid, status = os.wait()
        if ended_pid == pid:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def kill_all() -> None:
    while True:
        killed_any = False
        for pid in memory.descendants(os.getpid()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killed_any = True
        if not killed_any:
            return
        with suppress(ChildProcessError):
            os.wait()


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
