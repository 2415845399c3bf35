"""The process that starts a command, answers its system calls, and ends all that it has started.

It reads its plan from standard input, and ends the command when that is closed, which also happens
if its parent dies. It sends its reports as lines of JSON, to the descriptor in its first argument.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress
from time import monotonic

from torchtrend.sandbox import (
    child,
    kernel,
    landlock,
    namespaces,
    open_calls,
    process_calls,
    read_calls,
    syscall_filter,
    write_calls,
)
from torchtrend.sandbox.caller import Handler
from torchtrend.sandbox.journal import Journal
from torchtrend.sandbox.list_calls import ListCalls
from torchtrend.sandbox.listener import Listener
from torchtrend.sandbox.plan import SHARED_MEMORY, Plan, Protection, Refusal, Setup
from torchtrend.sandbox.ptrace import REGISTER_INDEXES
from torchtrend.sandbox.shortcut import Shortcut
from torchtrend.sandbox.socket_calls import SocketCalls
from torchtrend.sandbox.view import View

SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT}
SIGINFO_BYTES = 128  # the size of struct signalfd_siginfo


class Supervisor:
    def __init__(self, plan: Plan, setup: Setup, reports: int) -> None:
        self._plan, self._setup = plan, setup
        self._reports = os.fdopen(reports, "w", buffering=1)
        self._journal: Journal | None = None
        self._writable = [*filter(None, [setup.folder, setup.shared_memory]), *plan.writable]
        self._command_pid = 0
        self._started = False

    def run(self) -> None:
        # A signal must not interrupt an answer, so signals are blocked and read from a descriptor.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)  # a daemon stays among our descendants
        if self._plan.cores:
            os.sched_setaffinity(0, self._plan.cores)
        try:
            self._serve(self._start())
        finally:
            _end_descendants()
        if self._journal:
            self._report(reusable=list(self._journal.reusable_files()))

    def _start(self) -> Listener | None:
        """Fork the command. Return the listener for its calls, or None if it has no filter."""
        if not self._setup.confined:
            self._fork(None)
            return None
        shortcut = Shortcut(self._setup.folder, self._plan.packages)
        view = self._build_view(shortcut)
        self._journal = Journal(view, self._plan.network) if self._plan.reports_reusable else None
        handlers = {
            **open_calls.handlers(shortcut),
            **read_calls.handlers(),
            "getdents64": ListCalls().getdents,
            **write_calls.handlers(self._report_refusal),
            **process_calls.handlers(),
            **SocketCalls(self._plan.network, self._setup.folder).handlers(),
        }
        try:
            bpf_program = self._confine(handlers)
        except OSError as error:
            self._report(unavailable=error.strerror or str(error))
            raise SystemExit from None
        if not (files := self._fork(bpf_program)):
            return None
        return Listener(files[0], handlers, view, self._journal, self._report_refusal)

    def _fork(self, bpf_program: bytes | None) -> list[int]:
        """Fork the command. Return the descriptors that it sends: its filter's, or none."""
        own_end, child_end = socket.socketpair()
        if (pid := os.fork()) == 0:
            child.exec_command(self._plan, bpf_program, child_end, self._report)
        self._command_pid = pid
        child_end.close()
        os.umask(0)  # the handlers apply the caller's umask to each new file
        with own_end:
            return socket.recv_fds(own_end, 1, 1)[1] if bpf_program else []

    def _build_view(self, shortcut: Shortcut) -> View:
        setup = self._setup
        copy_folders = {f"{SHARED_MEMORY}/": setup.shared_memory} if setup.shared_memory else {}
        copy_folders[""] = f"{setup.folder}/files"
        view = View(copy_folders, self._writable, shortcut.note_change)
        for path, host in self._plan.replaced:
            view.replace(path, host)
        for path in [*self._plan.unlisted, *self._writable]:
            view.hide_from_listings(path)
        return view

    def _confine(self, handlers: dict[str, Handler]) -> bytes:
        """Make the kernel refuse writes, ours as well as the command's. Return the filter."""
        protection = Protection(landlock.version() > 0, self._setup.namespaces)
        if (machine := os.uname().machine) not in REGISTER_INDEXES:
            raise OSError(f"the sandbox does not know the processor {machine}")
        if not any(protection):
            raise OSError("it has no Landlock, and allows no namespaces")
        bpf_program = syscall_filter.compile_filter(handlers)
        if protection.namespaces:
            namespaces.enter(self._writable, self._plan.network)
        if protection.landlock:
            landlock.refuse_writes(self._writable)
        self._report(protection=protection)
        return bpf_program

    def _serve(self, listener: Listener | None) -> None:
        """Answer calls and report exits, until standard input closes or a signal says to stop."""
        mask = struct.pack("Q120x", sum(1 << number - 1 for number in SIGNALS))  # a sigset_t
        signalfd = kernel.call("signalfd", -1, mask, 0)
        poll = select.poll()
        for file in (sys.stdin.fileno(), signalfd):
            poll.register(file, select.POLLIN)
        if listener:
            poll.register(listener.file, select.POLLIN)
        while True:
            for file, events in poll.poll():
                if listener and file == listener.file:
                    if events & select.POLLIN:
                        listener.answer_next_call()
                    else:  # no filtered process is left
                        poll.unregister(file)
                elif file == signalfd and os.read(signalfd, SIGINFO_BYTES)[0] == signal.SIGCHLD:
                    self._reap_children()
                else:
                    return

    def _reap_children(self) -> None:
        now = monotonic()
        with suppress(ChildProcessError):
            while (event := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | kernel.WAIT_ALL))[0]:
                pid, status = event
                if pid == self._command_pid and not os.WIFSTOPPED(status):
                    self._report(exited=[os.waitstatus_to_exitcode(status), now])
                elif pid == self._command_pid and not self._started:
                    self._started = True
                    self._report(started=pid)

    def _report_refusal(self, refusal: Refusal) -> None:
        self._report(refused=refusal)

    def _report(self, **report: object) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps(report), file=self._reports)


def _end_descendants() -> None:
    """Kill our children until none is left. As a subreaper, we inherit the children of each."""
    with suppress(ChildProcessError):
        while True:
            with open(f"/proc/self/task/{os.getpid()}/children") as children:
                for pid in map(int, children.read().split()):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            os.waitpid(-1, kernel.WAIT_ALL)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    for inherited in map(int, sys.argv[1:]):
        os.set_inheritable(inherited, False)
    Supervisor(Plan(**request["plan"]), Setup(**request["setup"]), int(sys.argv[1])).run()
    os._exit(0)  # a thread may still wait for a named pipe
