"""The fork server, which imports torch once and then forks one probe after another.

The worker sends a request as a line of JSON, and gets a line back. The server answers `fork`.
From then on the probe answers, until it ends.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, NoReturn, TextIO

from torchtrend.worker.probe import failures, file_pages, imports, memory

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36  # from <sys/prctl.h>
_TASKS = Path("/proc/self/task")


def main(requests_fd: int, replies_fd: int, as_probe: int = 0) -> None:
    """Run the fork server, or with `as_probe` a single probe that could not be forked."""
    gc.disable()  # a collection would land in some blocks only; it also slows the import of torch
    faulthandler.enable()
    os.set_inheritable(requests_fd, False)
    os.set_inheritable(replies_fd, False)
    with open(requests_fd) as lines, open(replies_fd, "w", buffering=1) as replies:
        requests = map(json.loads, lines)
        if as_probe:
            _preload([])
            _run_probe(requests, replies)
        _prctl(PR_SET_CHILD_SUBREAPER, 1)  # a case's daemon stays among our descendants
        imported = 0
        for request in requests:
            if request["command"] != "fork":
                continue  # it was meant for a probe that has died
            try:
                _preload(request["imports"])
            except BaseException as error:
                _reply(replies, {"failure": failures.describe(error)})
                continue
            _flush_output()
            # When the worker is killed, nobody else is left to end what a case has started.
            signal.signal(signal.SIGTERM, _exit_with_children)
            _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
            if len(sys.modules) > imported:
                file_pages.map_torch_constants()
                imported, pages = len(sys.modules), file_pages.mapped()
            if (probe_pid := os.fork()) == 0:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
                if _fork_broke_cuda():
                    _restart_as_probe(requests_fd, replies_fd)
                file_pages.map_again(pages)
                _run_probe(requests, replies)
            status = _wait_for(probe_pid)
            _kill_descendants()
            replies.write("\n")  # the probe may have died in the middle of a line
            _reply(replies, {"ended": status})
    os._exit(0)


def _preload(modules: list[str]) -> None:
    """Import torch and the given modules, so that every probe starts with them."""
    for module in ["torchtrend.worker.probe.commands", *modules]:
        importlib.import_module(module)
        imports.install_hook()  # only now, since it would slow the import of torch
    gc.freeze()


def _wait_for(pid: int) -> int:
    """Return a child's exit status, or minus the signal that ended it. Reap orphans meanwhile."""
    while True:
        ended_pid, status = os.wait()
        if ended_pid == pid:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _kill_descendants() -> None:
    """Make sure that no process which a case has started outlives its probe."""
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


def _exit_with_children(*_: object) -> NoReturn:
    _kill_descendants()
    os._exit(0)


def _fork_broke_cuda() -> bool:
    """True if importing torch started CUDA, as 1.12.0 does (pytorch#81758). No fork can use it."""
    in_bad_fork = getattr(sys.modules["torch"].cuda, "_is_in_bad_fork", lambda: False)
    return bool(os.environ.get("CUDA_VISIBLE_DEVICES") and in_bad_fork())


def _restart_as_probe(*pipes: int) -> NoReturn:
    for pipe in pipes:
        os.set_inheritable(pipe, True)
    os.execv(sys.executable, [sys.executable, sys.argv[0], *map(str, pipes), "1"])


def _run_probe(requests: Iterator[dict[str, Any]], replies: TextIO) -> NoReturn:
    from torchtrend.worker.probe.commands import Commands

    probe_pid = os.getpid()
    os.setpgid(0, 0)  # the worker stops the probe together with all that a case has started
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    faulthandler.register(signal.SIGUSR1)  # the worker asks where a case hangs
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the probe goes first
    commands = None
    try:
        _reply(replies, {"value": [probe_pid, os.getppid()]})
        for arguments in requests:
            command = arguments.pop("command")
            reply: dict[str, Any] = {"value": None}
            try:
                if command == "start":
                    os.environ.update(arguments.pop("variables"))
                    commands = Commands(**arguments)
                else:
                    reply = {"value": getattr(commands, command)(**arguments)}
            except BaseException as error:  # a case's sys.exit() is an error like any other
                reply = {"failure": failures.describe(error)}
            if os.getpid() != probe_pid:  # a case has forked, and only the probe itself may answer
                break
            _reply(replies, {**reply, "is_alone": _is_alone()})
    finally:
        os._exit(0)


def _is_alone() -> bool:
    """True if this process has no other thread and no child, so nothing runs while it waits."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return _TASKS.stat().st_nlink == 3  # two links are any folder's, and one is the thread
    return False


def _reply(replies: TextIO, reply: dict[str, Any]) -> None:
    _flush_output()
    replies.write(json.dumps(reply) + "\n")


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # a case may have closed it
            stream.flush()
