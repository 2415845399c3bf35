"""Sending events to the worker and reading its orders, through named pipes in the run's folder.

Times are on the host's monotonic clock. The worker subtracts those when it had the program stopped.
"""

from __future__ import annotations

import json
import os
import select
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

FOLDER_VARIABLE = "TORCHTREND_RUN"
PLAN, EVENTS, ORDERS = "plan.json", "events", "orders"

_FOLDER = Path(os.environ.get(FOLDER_VARIABLE, ""))  # read before the program can change it


@lru_cache(maxsize=None)
def read_plan() -> dict[str, Any]:
    plan: dict[str, Any] = json.loads((_FOLDER / PLAN).read_text())
    return plan


def send(what: str, **fields: object) -> None:
    line = json.dumps({"what": what, "at": monotonic(), **fields}).encode()
    if len(line) >= select.PIPE_BUF:  # processes share the pipe, and a long write is not atomic
        file, name = tempfile.mkstemp(dir=_FOLDER)
        with os.fdopen(file, "wb") as stream:
            stream.write(line)
        line = json.dumps({"file": name}).encode()
    pipe = os.open(_FOLDER / EVENTS, os.O_WRONLY | os.O_NONBLOCK)  # fails if the worker has gone
    try:
        os.set_blocking(pipe, True)
        os.write(pipe, line + b"\n")
    finally:
        os.close(pipe)


def gate(**fields: object) -> dict[str, Any]:
    """Report the end of a turn to the worker, and wait for its next order."""
    with (_FOLDER / ORDERS).open("rb") as orders:
        send("gate", **fields)
        order: dict[str, Any] = json.loads(orders.readline())
    return order


def claim() -> bool:
    """True only in the first process that asks, which is then the one that takes turns."""
    try:
        (_FOLDER / "claimed").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def sync_device() -> int:
    """Wait for the CUDA device, if the program uses one, and return its peak bytes there."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return 0
    cuda.synchronize()
    return int(cuda.max_memory_allocated())
