"""The process that imports torch, and the probes that it forks, one after another.

The worker sends a JSON line and gets one back. While a probe lives, it is the one that answers.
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

from torchtrend.worker.probe import imports
from torchtrend.worker.probe.failures import describe

PR_SET_PDEATHSIG = 1


def main(requests_fd: int, replies_fd: int) -> None:
    gc.disable()  # a collection would land in some blocks only; it also slows the import of torch
    faulthandler.enable()
    os.set_inheritable(requests_fd, False)
    os.set_inheritable(replies_fd, False)
    with open(requests_fd) as lines, open(replies_fd, "w", buffering=1) as replies:
        requests = map(json.loads, lines)
        for request in requests:
            if request["command"] != "fork":
                continue  # it was meant for a probe that has died
            try:
                for module in ["torchtrend.worker.probe.commands", *request["imports"]]:
                    importlib.import_module(module)
                    imports.follow()  # not before: it would slow the import of torch
            except BaseException as error:
                _reply(replies, {"failure": describe(error)})
                continue
            gc.freeze()
            _flush()
            if (probe := os.fork()) == 0:
                _serve(requests, replies)
            status = os.waitpid(probe, 0)[1]
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            replies.write("\n")  # it may have died in the middle of a line
            _reply(replies, {"ended": code})
    os._exit(0)


def _serve(requests: Iterator[dict[str, Any]], replies: TextIO) -> NoReturn:
    from torchtrend.worker.probe.commands import Commands

    os.setpgid(0, 0)  # the worker stops and ends it together with all that a case has started
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    faulthandler.register(signal.SIGUSR1)  # the worker asks where a case hangs
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the probe goes first
    commands = None
    try:
        _reply(replies, {"value": [os.getpid(), os.getppid()]})
        for arguments in requests:
            name = arguments.pop("command")
            reply: dict[str, Any] = {"value": None}
            try:
                if name == "start":
                    os.environ.update(arguments.pop("variables"))
                    commands = Commands(**arguments)
                else:
                    reply = {"value": getattr(commands, name)(**arguments)}
            except BaseException as error:  # a case's sys.exit() is its error like any other
                reply = {"failure": describe(error)}
            _reply(replies, reply)
    finally:
        os._exit(0)


def _reply(replies: TextIO, reply: dict[str, Any]) -> None:
    _flush()
    replies.write(json.dumps(reply) + "\n")


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # a case may have closed it
            stream.flush()
