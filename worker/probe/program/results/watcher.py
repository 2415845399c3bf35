"""The one object in each process that the hooks report to. It knows the step and the run's part."""

from __future__ import annotations

import linecache
import multiprocessing
import os
import sys
import threading
import traceback
import zlib
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Iterator

import torch

from torchtrend.worker.probe import digest, graphs, kernels, nudges
from torchtrend.worker.probe.program import channel
from torchtrend.worker.probe.program.check_steps import StepCounter
from torchtrend.worker.probe.program.progress import is_loader_worker
from torchtrend.worker.probe.program.results.observers import (
    Follower,
    Leaves,
    Observation,
    Observer,
    Recorder,
)
from torchtrend.worker.probe.program.results.state import State
from torchtrend.worker.probe.program.sources import user_frame, user_line

# One build may make more of these than the other, which must not shift those of other lines.
OF_MANY_LINES = ("input", "output", "value", "draw")


class Watcher:
    """`order` is the plan's entry "results", which the worker's `result_runs` writes."""

    def __init__(self, order: dict[str, Any], steps: StepCounter) -> None:
        self.order, self.steps, self.state = order, steps, State()
        self.role, self.folder = order["role"], Path(order["folder"])
        self.trace: Any = None  # of ops, while the first difference is being located
        self.thread = threading.local()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._observer: Observer | None = None
        self._lock = threading.RLock()
        self.process = ""  # the name of its tape, from its first observation on

    @property
    def is_busy(self) -> bool:
        """True while our own code runs in this thread, whose ops are none of the program's."""
        return getattr(self.thread, "is_busy", False)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Run our own ops. A fault in them is reported, and never reaches the program."""
        self.thread.is_busy = True
        try:
            with self._lock, torch.no_grad(), torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            channel.send("check_error", error=type(error).__name__, at_line=traceback.format_exc())
        finally:
            self.thread.is_busy = False

    def observe(self, kind: str, name: str, value: object) -> None:
        """Report a value, or a function that gives its leaves. A graph's come at each replay."""
        if self.is_busy or self.steps.is_over:
            return
        if graphs.defer(partial(self.observe, kind, name, value)) or is_being_captured():
            return
        with self.busy():
            leaves: Leaves = value if callable(value) else partial(leaves_of, value)
            observer, seen = self.observer(), self.observation(kind, name)
            if self.trace:
                self.trace.before_observation(leaves)
            observer.observe(seen, leaves)
            if self.trace:
                self.trace.after_observation(self.process, observer.last_key)

    def observation(self, kind: str, name: str) -> Observation:
        frame, line = user_frame(sys._getframe()), ""
        if frame and kind in OF_MANY_LINES:
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()
        step, in_step = (0, False) if is_loader_worker() else self.steps.place
        return Observation(kind, name, user_line(frame), line, step, in_step)

    def observer(self) -> Observer:
        if self._observer is None:
            self.process = self._claim_name()
            stem = self.folder / self.process
            if self.role == "reference":
                self._observer = Recorder(self.state.leaves, stem)
            else:
                log = self.folder / self.order["name"] / f"{self.process}.log"
                self._observer = Follower(self.state.leaves, stem, log, self._adopt)
        return self._observer

    def _adopt(self, kind: str, reference: Any) -> Any:
        is_nudged = self.role == "nudged" and kind in ("draw", "variable")
        return nudges.nudged(reference) if is_nudged else reference

    def _claim_name(self) -> str:
        """Return a name that this process has in every run, and that no other has in this one."""
        identity: Any = vars(multiprocessing.current_process())["_identity"]
        if worker := torch.utils.data.get_worker_info():
            identity = worker.seed
        rank, script = os.environ.get("RANK", "0"), Path(sys.argv[0]).name
        name = f"{rank}-{zlib.crc32(repr([script, identity]).encode()):x}"
        return f"{name}-{channel.count_process(name)}"


def is_being_captured() -> bool:
    """True while ops go into a trace, a CUDA graph or a transform such as vmap, as ours would."""
    transforms = getattr(torch._C, "_are_functorch_transforms_active", bool)
    return bool(torch._C._get_tracing_state() or transforms() or graphs.is_capturing())


def leaves_of(value: object) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and numbers of a nested value, each with its path."""
    return ((path, leaf) for path, leaf in digest.leaves(value) if kernels.is_dense(leaf))
