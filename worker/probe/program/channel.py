"""Sending events to the worker and reading its orders, through named pipes in the run's folder.

Times are on the program's own clock, which stands still while the worker has it stopped.
"""

from __future__ import annotations

import json
import mmap
import os
import select
import sys
import tempfile
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2s
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from torchtrend.worker.probe import heap
from torchtrend.worker.probe.program import cards

FOLDER_VARIABLE = "TORCHTREND_RUN"
PLAN, EVENTS, ORDERS = "plan.json", "events", "orders"
# The worker and all the program's processes map this file, which holds floats: what the host's
# clock is ahead of the program's, when a model first worked, how often one has, which turn of its
# order pytest has begun, and the steps of each rank.
CLOCK_LEAD, FIRST_WORK_AT, WORK_COUNT, TURN_INDEX, STEPS_BY_RANK = range(5)
MAX_RANKS = 256
SHARED, SHARED_BYTES = "shared", 8 * (STEPS_BY_RANK + MAX_RANKS)
LEADER_PATIENCE_SECONDS = 60.0
SMALL_OBJECT_BYTES = 64  # a usual size; Python's own allocator only counts them

_FOLDER = Path(os.environ.get(FOLDER_VARIABLE, ""))  # read before the program can change it


@lru_cache(maxsize=None)
def read_plan() -> dict[str, Any]:
    plan: dict[str, Any] = json.loads((_FOLDER / PLAN).read_text())
    return plan


def map_shared(folder: Path) -> Any:
    with (folder / SHARED).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), SHARED_BYTES)).cast("d")


@lru_cache(maxsize=None)
def shared() -> Any:
    return map_shared(_FOLDER)


def clock() -> float:
    """Return the seconds for which the program has run."""
    values = shared()
    while True:
        lead: float = values[CLOCK_LEAD]
        now = monotonic()
        if lead == values[CLOCK_LEAD]:  # or else it was stopped between the two readings
            return now - lead


def send(what: str, **fields: object) -> None:
    line = json.dumps({"what": what, "at": clock(), **fields}).encode()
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
    cards.wait()  # kernels would go on while the process is stopped, in another build's turn
    with (_FOLDER / ORDERS).open("rb") as orders:
        send("gate", **fields)
        order: dict[str, Any] = json.loads(orders.readline())
    return order


def claim() -> bool:
    """True only in the first process that asks, which is then the one that takes turns."""
    return _create("claimed")


def agree(question: str, opinion: Any, waits: bool) -> Any:
    """Return the opinion of the rank that gave one first. With `waits`, let another go first."""
    link, deadline = (
        _FOLDER / f"answer-{blake2s(question.encode()).hexdigest()}",
        clock() + LEADER_PATIENCE_SECONDS,
    )
    while waits and not link.is_symlink() and clock() < deadline:
        sleep(0.001)
    with suppress(FileExistsError):
        link.symlink_to(json.dumps(opinion))  # a link appears whole or not at all
    return json.loads(os.readlink(link))


def count_process(name: str = "") -> int:
    """Return how many of the program's processes have called this before, with that name."""
    number = 0
    while not _create(f"process-{name}-{number}"):
        number += 1
    return number


def _create(name: str) -> bool:
    try:
        (_FOLDER / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def memory_facts() -> dict[str, int]:
    """Return the bytes that this process has in use, has resident, and has in use on its device."""
    return {
        "used_bytes": heap.allocated_bytes() + SMALL_OBJECT_BYTES * sys.getallocatedblocks(),
        "resident_bytes": heap.anonymous_bytes(),
        "device_bytes": cards.allocated_bytes(),
    }


def torch_facts() -> dict[str, Any]:
    """Return the threads and the cards that torch has in this process, if it is imported."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "get_num_threads") or torch is None:
        return {}
    return {"threads": torch.get_num_threads(), "cards": cards.describe(), "pid": os.getpid()}
