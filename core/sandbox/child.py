"""What the supervisor's child does between the fork and the command."""

import errno
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NoReturn

from torchtrend.sandbox import kernel, landlock, syscall_filter
from torchtrend.sandbox.plan import Plan


def exec_command(
    plan: Plan, bpf_program: bytes | None, supervisor: socket.socket, report: Callable[..., None]
) -> NoReturn:
    """Install the seccomp filter, if any, stop until SIGCONT arrives, and then run the command."""
    try:
        _prepare_process(plan)
        if bpf_program is not None:
            try:
                _confine(bpf_program, supervisor)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise  # the disk is full, and the kernel is fine
                report(unavailable=f"it lets no supervisor answer system calls ({error.strerror})")
                raise SystemExit from None
        os.kill(os.getpid(), signal.SIGSTOP)
        _execute(plan.command, plan.variables)
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(127)  # a shell's status for a command that cannot be run


def _prepare_process(plan: Plan) -> None:
    os.setpgid(0, 0)
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    if plan.directory:
        os.chdir(plan.directory)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out, the kernel kills the command first
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _confine(bpf_program: bytes, supervisor: socket.socket) -> None:
    """Install the filter, send its listener to the supervisor, and check that it answers."""
    landlock.refuse_signals()
    listeners: SimpleQueue[int] = SimpleQueue()
    # The filter would hold up this thread's `sendmsg`, so an unfiltered thread sends the listener.
    sender = threading.Thread(target=lambda: socket.send_fds(supervisor, [b"."], [listeners.get()]))
    sender.start()
    listeners.put(listener := syscall_filter.install(bpf_program))
    sender.join()
    os.close(listener)
    test_file = "/torchtrend-trial"
    os.close(os.open(test_file, os.O_CREAT | os.O_WRONLY, 0o600))
    os.unlink(test_file)


def _execute(command: list[str], variables: dict[str, str]) -> None:
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run
            os.execve("/bin/sh", ["sh", *command], variables)
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
