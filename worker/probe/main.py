"""The process that imports torch, and the probes that it forks, one after another.

The worker sends a JSON line and gets one back. While a probe lives, it is the one that answers.
"""

from __future__ import annotations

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

from torchtrend.worker.probe import children, imports
from torchtrend.worker.probe.failures import describe


def main(requests_fd: int, replies_fd: int, as_probe: int = 0) -> None:
    """`as_probe` is for a probe that could not be a fork, and has started again by itself."""
    gc.disable()  # a collection would land in some blocks only; it also slows the import of torch
    faulthandler.enable()
    os.set_inheritable(requests_fd, False)
    os.set_inheritable(replies_fd, False)
    with open(requests_fd) as lines, open(replies_fd, "w", buffering=1) as replies:
        requests = map(json.loads, lines)
        if as_probe:
            _import([])
            _serve(requests, replies)
        children.adopt_orphans()
        for request in requests:
            if request["command"] != "fork":
                continue  # it was meant for a probe that has died
            try:
                _import(request["imports"])
            except BaseException as error:
                _reply(replies, {"failure": describe(error)})
                continue
            _flush()
            # When the worker is killed, nobody else is left to end what a case has started.
            signal.signal(signal.SIGTERM, _end_with_children)
            children.on_parents_death(signal.SIGTERM)
            if (probe := os.fork()) == 0:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                children.on_parents_death(signal.SIGKILL)
                if _cuda_is_spoilt():
                    _start_again(requests_fd, replies_fd)
                _serve(requests, replies)
            code = children.wait_for(probe)
            children.end_all()
            replies.write("\n")  # it may have died in the middle of a line
            _reply(replies, {"ended": code})
    os._exit(0)


def _import(modules: list[str]) -> None:
    for module in ["torchtrend.worker.probe.commands", *modules]:
        importlib.import_module(module)
        imports.follow()  # not before: it would slow the import of torch
    gc.freeze()


def _end_with_children(*_: object) -> NoReturn:
    children.end_all()
    os._exit(0)


def _cuda_is_spoilt() -> bool:
    """Importing torch 1.12.0 starts CUDA, which no fork can then use (pytorch#81758)."""
    in_bad_fork = getattr(sys.modules["torch"].cuda, "_is_in_bad_fork", bool)
    return bool(os.environ.get("CUDA_VISIBLE_DEVICES") and in_bad_fork())


def _start_again(*pipes: int) -> NoReturn:
    for pipe in pipes:
        os.set_inheritable(pipe, True)
    os.execv(sys.executable, [sys.executable, sys.argv[0], *map(str, pipes), "1"])


def _serve(requests: Iterator[dict[str, Any]], replies: TextIO) -> NoReturn:
    from torchtrend.worker.probe.commands import Commands

    own = os.getpid()
    os.setpgid(0, 0)  # the worker stops it together with all that a case has started
    children.adopt_orphans()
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
            if os.getpid() != own:  # a case has forked, and only the probe itself may answer
                break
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
