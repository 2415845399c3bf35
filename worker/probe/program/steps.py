"""Finding a program's steps, and pausing between them so that the builds can take turns.

The first run watches every kind of step and only counts. Later runs watch the kind that the
worker has chosen: "optimizer", "loader", or "module" and the name of a class.
"""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import threading
from time import monotonic
from typing import Any, Callable

import torch

from torchtrend.worker.probe import profiles, recording
from torchtrend.worker.probe.program import channel

OnStep = Callable[[str, float], None]  # takes the kind of a step, and its seconds inside a module


def watch(plan: dict[str, Any]) -> None:
    """Install the hooks, and start the recording, that the worker's plan asks for."""
    if profiles.is_available() and (stop_recording := recording.start(plan["device"], plan)):
        atexit.register(lambda: channel.send("profile", ops=stop_recording(1)))
    kind, _, class_name = (plan.get("steps") or "").partition(" ")
    if not kind or not hasattr(torch, "nn"):
        return
    on_step = _StepCounter().on_step if kind == "all" else _TurnTaker(plan["device"]).on_step
    if kind in ("all", "optimizer"):
        _hook_optimizers(on_step)
    if kind in ("all", "loader"):
        _hook_loaders(on_step)
    if kind in ("all", "module"):
        _hook_modules(on_step, class_name)


class _StepCounter:
    """Counts the steps of each kind, and sends a count once it is 2 % higher or 0.1 s old."""

    def __init__(self) -> None:
        self._tallies: dict[str, dict[str, Any]] = {}
        self._last_sent: dict[str, tuple[int, float]] = {}  # the count and the time
        atexit.register(self._send_final_counts)

    def on_step(self, kind: str, seconds: float) -> None:
        tally, now = self._tallies.setdefault(kind, {"count": 0, "seconds": 0.0}), monotonic()
        tally.update(count=tally["count"] + 1, seconds=tally["seconds"] + seconds, at=now)
        sent_count, sent_at = self._last_sent.get(kind, (0, 0.0))
        if (tally["count"] > 1.02 * sent_count or now - sent_at > 0.1) and _is_main_process():
            self._last_sent[kind] = tally["count"], now
            channel.send("tally", kind=kind, **tally)

    def _send_final_counts(self) -> None:
        for kind in self._last_sent:
            channel.send("tally", kind=kind, **self._tallies[kind])


class _TurnTaker:
    """Runs as many steps as the worker has ordered, and then waits for its next order."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._steps_left: float = 1
        self._turn_steps = 0
        self._owner: tuple[int, int] | None = None  # the process and thread that take the turns
        self._stop_recording: recording.Stop | None = None

    def on_step(self, kind: str, seconds: float) -> None:
        self._steps_left -= 1
        if self._steps_left <= 0:
            self._end_turn()

    def _end_turn(self) -> None:
        caller = os.getpid(), threading.get_ident()
        if self._owner is None and _is_main_process() and channel.claim():
            self._owner = caller
        if self._owner != caller:
            # The owner's next step ends the turn instead. In another process, none ever does.
            self._steps_left = 1 if self._owner and self._owner[0] == caller[0] else math.inf
            return
        device_bytes, ended_at = channel.sync_device(), monotonic()
        ops = self._stop_recording and self._stop_recording(self._turn_steps)
        order = channel.gate(at=ended_at, device_bytes=device_bytes, ops=ops)
        self._steps_left = self._turn_steps = order["steps"]
        self._stop_recording = recording.start(self._device, order)


def _is_main_process() -> bool:
    """True unless this is a later rank, or a loader's worker, which may call modules too."""
    distributed = torch.distributed
    has_ranks = distributed.is_available() and distributed.is_initialized()
    return not (has_ranks and distributed.get_rank()) and torch.utils.data.get_worker_info() is None


def _find_is_compiling() -> Any:
    """Return torch's `is_compiling`. torch.compile traces our hooks, and must find them empty."""
    for module in (getattr(torch, "compiler", None), torch._utils):
        if is_compiling := getattr(module, "is_compiling", None):
            return is_compiling
    return bool  # the cheapest function that returns False


def _hook_optimizers(on_step: OnStep) -> None:
    is_compiling, optimizers = _find_is_compiling(), sys.modules["torch.optim.optimizer"]

    def after_step(*_: object) -> None:
        if not is_compiling():
            on_step("optimizer", 0.0)

    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        optimizers.register_optimizer_step_post_hook(after_step)
        return
    # Before torch 2.0 there is no such hook, so each class's `step` is wrapped at its first use.
    original_init = optimizers.Optimizer.__init__

    @functools.wraps(original_init)
    def init_and_hook(self: Any, *arguments: Any, **options: Any) -> None:
        original_init(self, *arguments, **options)
        if not hasattr(step := type(self).step, "torchtrend_hook"):

            @functools.wraps(step)
            def hooked_step(*arguments: Any, **options: Any) -> Any:
                result = step(*arguments, **options)
                after_step()
                return result

            vars(hooked_step)["torchtrend_hook"] = True
            type(self).step = hooked_step

    optimizers.Optimizer.__init__ = init_and_hook


def _hook_loaders(on_step: OnStep) -> None:
    iterator_class = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
    next_batch = iterator_class.__next__

    def __next__(self: Any) -> Any:
        if self._num_yielded:  # asking for a batch ends the step of the one before
            on_step("loader", 0.0)
        return next_batch(self)

    iterator_class.__next__ = __next__


def _hook_modules(on_step: OnStep, class_name: str) -> None:
    """Take each outermost call of a module as a step. With a `class_name`, slow no other class."""
    is_compiling, thread = _find_is_compiling(), threading.local()
    base_class: Any = torch.nn.Module

    def hook_class(module_class: Any) -> None:
        call = module_class.__call__

        def __call__(self: Any, *arguments: Any, **options: Any) -> Any:
            if is_compiling() or getattr(thread, "in_module", False):
                return call(self, *arguments, **options)
            thread.in_module, start = True, monotonic()
            try:
                result = call(self, *arguments, **options)
            finally:
                thread.in_module = False
            on_step(f"module {type(self).__name__}", monotonic() - start)
            return result

        module_class.__call__ = __call__

    if not class_name:
        hook_class(base_class)
        return
    # The class may not exist yet, so it is hooked when its first instance is made or unpickled.
    hooked_classes: set[type] = set()

    def hook_class_before(method: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(method)
        def wrapper(self: Any, *arguments: Any, **options: Any) -> None:
            cls = type(self)
            if not is_compiling() and cls.__name__ == class_name and cls not in hooked_classes:
                hooked_classes.add(cls)
                hook_class(cls)
            method(self, *arguments, **options)

        return wrapper

    base_class.__init__ = hook_class_before(base_class.__init__)
    base_class.__setstate__ = hook_class_before(base_class.__setstate__)
