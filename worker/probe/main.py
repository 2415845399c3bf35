"""The probe's process: it answers one JSON line for each that the worker sends."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchtrend.worker.probe.failures import describe


def main(requests_fd: int, replies_fd: int) -> None:
    gc.disable()  # a collection would land in some blocks only; it also slows the import of torch
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the worker asks where a case hangs
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the probe goes first
    os.set_inheritable(requests_fd, False)
    os.set_inheritable(replies_fd, False)
    commands = None
    with open(requests_fd) as requests, open(replies_fd, "w", buffering=1) as replies:
        for line in requests:
            arguments = json.loads(line)
            name = arguments.pop("command")
            reply: dict[str, Any] = {"value": None}
            try:
                if name == "start":
                    from torchtrend.worker.probe.commands import Commands

                    commands = Commands(**arguments)
                    gc.freeze()
                else:
                    reply = {"value": getattr(commands, name)(**arguments)}
            except BaseException as error:  # a case's sys.exit() is its error like any other
                reply = {"failure": describe(error)}
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # a case may have closed it
                    stream.flush()
            replies.write(json.dumps(reply) + "\n")
    os._exit(0)
