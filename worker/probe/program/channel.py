"""Events to the worker, and its orders, through two named pipes in the folder of this run.

Times are the host's monotonic clock. The worker knows when it had the program stopped.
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

_FOLDER = Path(os.environ.get(FOLDER_VARIABLE, ""))  # now, since a program may change its variables


@lru_cache(maxsize=None)
def plan() -> dict[str, Any]:
    found: dict[str, Any] = json.loads((_FOLDER / PLAN).read_text())
    return found


def send(what: str, **fields: object) -> None:
    """Many processes share the pipe, and only a short write stays in one piece."""
    line = json.dumps({"what": what, "at": monotonic(), **fields}).encode()
    if len(line) >= select.PIPE_BUF:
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
    """Say how far we have come, and wait for the next order."""
    with (_FOLDER / ORDERS).open("rb") as orders:
        send("gate", **fields)
        order: dict[str, Any] = json.loads(orders.readline())
    return order


def claim() -> bool:
    """True in the first process that asks. Only that one comes to the gate."""
    try:
        (_FOLDER / "claimed").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def drain() -> int:
    """Wait for the card, if the program uses one. Gives the most bytes that it has held there."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return 0
    cuda.synchronize()
    return int(cuda.max_memory_allocated())
