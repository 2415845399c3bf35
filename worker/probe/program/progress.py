"""How far this process has come. The hooks on torch and the rewritten loops share it."""

from __future__ import annotations

import math
import os
import sys
import threading
from typing import Any, Callable

from torchtrend.worker.probe.program import channel
from torchtrend.worker.probe.program.costs import Cost


class Progress:
    def __init__(self) -> None:
        self.is_compiling: Callable[[], bool] = bool  # torch.compile must find our hooks empty
        self.reset()

    def reset(self) -> None:
        self.thread = threading.get_ident()  # only its loops are followed
        self.visits: list[Any] = []  # to the loops that it is in, the outermost first
        self.marks = {"optimizer": 0, "loader": 0, "module": 0}  # of a model's work in that thread
        self.skipped_seconds = 0.0  # what the passes that were cut would have taken
        self.totals: Cost = {}  # is replaced and never changed, so a reference is a snapshot
        self.novelties = 0  # loops entered and conditions fired for the first time
        self.cuts = 0
        self.warm_at = math.inf  # when the steps that count as start-up were over
        self.forced: set[str] = set()  # the conditions that are to fire at their next evaluation

    @property
    def is_warm(self) -> bool:
        return self.warm_at < math.inf

    def plain_clock(self) -> float:
        """Return the seconds that a plain run would have taken to come this far."""
        return channel.clock() + self.skipped_seconds


progress = Progress()
os.register_at_fork(after_in_child=progress.reset)


def rank() -> int | None:
    """Return this process's rank, or None if it has no others to keep step with."""
    distributed: Any = sys.modules.get("torch.distributed")
    if not hasattr(distributed, "is_initialized") or not distributed.is_initialized():
        return None
    return int(distributed.get_rank()) if distributed.get_world_size() > 1 else None


def world_size() -> int:
    """Return the number of ranks, in a process that has a `rank`."""
    return int(sys.modules["torch.distributed"].get_world_size())


def is_loader_worker() -> bool:
    data: Any = sys.modules.get("torch.utils.data")
    return hasattr(data, "get_worker_info") and data.get_worker_info() is not None


_later_ranks: set[int] = set()


def is_main_process() -> bool:
    """True unless this is, or has been, a later rank, or is a loader's worker."""
    if rank():
        _later_ranks.add(os.getpid())
    return os.getpid() not in _later_ranks and not is_loader_worker()
