"""Receives the system calls of a sandbox's processes, and sends back the handlers' answers."""

import errno
import fcntl
import os
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from torchtrend.sandbox import ptrace
from torchtrend.sandbox.caller import (
    PROCEED,
    Answer,
    BlockingOpen,
    Caller,
    Handler,
    OpenFile,
    RefusedError,
    Restart,
)
from torchtrend.sandbox.disk import FULL_DISK
from torchtrend.sandbox.journal import Journal
from torchtrend.sandbox.plan import Refusal
from torchtrend.sandbox.syscall_filter import syscall_number
from torchtrend.sandbox.view import View

NOTIF_RECV, NOTIF_SEND = 0xC0502100, 0xC0182101  # see seccomp_unotify(2)
NOTIF_ID_VALID, NOTIF_SET_FLAGS = 0x40082102, 0x40082104
FLAG_CONTINUE, FLAG_SYNC_WAKE_UP = 1, 1
ERESTARTNOINTR = 513  # this error makes the kernel restart the call
NOTIFICATION, RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")

Call = Sequence[int]  # a system call's number and its six arguments


class Listener:
    def __init__(
        self,
        file: int,
        handlers: Mapping[str, Handler],
        view: View,
        journal: Journal | None,
        report_refusal: Callable[[Refusal], None],
    ) -> None:
        self.file, self._report_refusal = file, report_refusal
        self._view, self._journal = view, journal
        self._handlers = {syscall_number(name): handler for name, handler in handlers.items()}
        self._exec_numbers = {syscall_number("execve"), syscall_number("execveat")}
        self._caller: Caller | None = None  # the latest one, whose memory stays open
        # By thread, the calls that will arrive again: after a signal, or with a changed argument.
        self._undelivered: dict[int, tuple[Call, Answer]] = {}
        self._restarted: dict[int, tuple[Call, Restart]] = {}
        with suppress(OSError):  # from Linux 6.6, this makes an answer several times as quick
            fcntl.ioctl(file, NOTIF_SET_FLAGS, FLAG_SYNC_WAKE_UP)

    def answer_next_call(self) -> None:
        try:
            notification = fcntl.ioctl(self.file, NOTIF_RECV, bytes(NOTIFICATION.size))
        except FileNotFoundError:  # the caller has been interrupted
            return
        call_id, pid, *call = NOTIFICATION.unpack(notification)
        interrupted_call, answer = self._undelivered.pop(pid, ((), PROCEED))
        if call != interrupted_call:
            _close_file(answer)
            answer = self._ask_handler(call_id, pid, call)
        self._deliver(call_id, pid, call, answer)
        if call[0] in self._exec_numbers:  # an exec replaces the memory that is open
            self._close_caller()

    def _ask_handler(self, call_id: int, pid: int, call: Call) -> Answer:
        try:
            if self._caller is None or self._caller.pid != pid:
                self._close_caller()
                self._caller = Caller(pid, self.file, self._view, self._journal)
            self._caller.call_id = call_id
            if pid in self._restarted and self._restarted[pid][0] == call:
                restart = self._restarted.pop(pid)[1]
                # Written only now, since a signal handler may have used the stack meanwhile.
                self._caller.write(call[1 + restart.argument_index], restart.content)
                return PROCEED
            return self._handlers[call[0]](self._caller, *call[1:])
        except OSError as error:
            return self._error_answer(call_id, error)
        except (ArithmeticError, LookupError, RecursionError, ValueError) as error:
            attempt = f"make a call that the sandbox could not answer ({call[0]}: {error!r})"
            return self._error_answer(call_id, RefusedError(errno.EIO, attempt))

    def _deliver(self, call_id: int, pid: int, call: Call, answer: Answer) -> None:
        try:
            if answer is PROCEED:
                self._send(call_id, 0, FLAG_CONTINUE)
            elif isinstance(answer, int):
                self._send(call_id, answer)
            elif isinstance(answer, OpenFile):
                answer.send(self.file, call_id)
                _close_file(answer)
            elif isinstance(answer, Restart):
                self._restart(call_id, pid, call, answer)
            else:
                arguments = call_id, pid, call, answer
                threading.Thread(target=self._open_and_deliver, args=arguments, daemon=True).start()
        except (FileNotFoundError, ProcessLookupError):
            # A signal has interrupted the call. It will come again, and must not take effect twice.
            self._undelivered[pid] = call, answer
        except OSError as error:
            _close_file(answer)
            self._deliver(call_id, pid, call, self._error_answer(call_id, error))

    def _open_and_deliver(self, call_id: int, pid: int, call: Call, request: BlockingOpen) -> None:
        try:
            answer: Answer = request.open()
        except OSError as error:
            answer = self._error_answer(call_id, error)
        self._deliver(call_id, pid, call, answer)

    def _restart(self, call_id: int, pid: int, call: Call, restart: Restart) -> None:
        changed = ptrace.change_argument(
            pid, restart, interrupt=lambda: self._send(call_id, -ERESTARTNOINTR)
        )
        arguments = [changed.get(index, value) for index, value in enumerate(call[1:])]
        self._restarted[pid] = [call[0], *arguments], restart

    def _send(self, call_id: int, result: int, flags: int = 0) -> None:
        response = RESPONSE.pack(call_id, max(result, 0), min(result, 0), flags)
        fcntl.ioctl(self.file, NOTIF_SEND, response)

    def _error_answer(self, call_id: int, error: OSError) -> int:
        if isinstance(error, RefusedError):
            with suppress(FileNotFoundError):  # the error of a dying caller is not reported
                fcntl.ioctl(self.file, NOTIF_ID_VALID, struct.pack("Q", call_id))
                self._report_refusal(error.refusal)
        elif error.errno in (errno.ENOSPC, errno.EDQUOT):
            self._report_refusal(FULL_DISK)
        return -(error.errno or errno.EIO)

    def _close_caller(self) -> None:
        if self._caller:
            self._caller.close()
        self._caller = None


def _close_file(answer: Answer) -> None:
    if isinstance(answer, OpenFile):
        os.close(answer.file)
