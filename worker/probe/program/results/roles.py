"""Setting a process up for the part that its run plays in the check of results."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

from torchtrend.worker.probe import kernels, nudges
from torchtrend.worker.probe.program import channel, losses, sources
from torchtrend.worker.probe.program.check_steps import StepCounter
from torchtrend.worker.probe.program.results import draws
from torchtrend.worker.probe.program.results.checkpoints import Checkpoints
from torchtrend.worker.probe.program.results.hooks import Hooks
from torchtrend.worker.probe.program.results.watcher import Watcher


def play(order: dict[str, Any], steps: StepCounter) -> None:
    role = order["role"]
    if not kernels.is_available():
        channel.send("too_old")
        return
    if role in ("nudged", "free"):
        nudges.install(lambda dtype: channel.send("nudged", dtype=dtype))
    if role == "reseeded" or order.get("other_seeds"):
        steps.after_step.append(draws.reseed)
    if role == "free":
        losses.watch()
    else:
        _observe(Watcher(order, steps))
    atexit.register(_end, steps, os.getpid())


def _observe(watcher: Watcher) -> None:
    steps, hooks = watcher.steps, Hooks(watcher)
    hooks.install()
    draws.Draws(watcher).install()

    def observe_locals() -> None:
        frame = sources.user_frame(sys._getframe())
        hooks.observe_variables(frame.f_locals if frame else {})

    steps.before_pass_ends.append(observe_locals)
    steps.at_end.append(lambda: hooks.observe_variables(vars(sys.modules["__main__"])))
    checkpoints = Checkpoints(watcher)
    checkpoints.install()
    if watcher.role in ("reference", "candidate"):
        steps.at_end.append(checkpoints.resume)
    if "until" in watcher.order:
        from torchtrend.worker.probe.program.results.op_trace import OpTrace

        watcher.trace = OpTrace(watcher, **watcher.order["until"])


def _end(steps: StepCounter, pid: int) -> None:
    if pid == os.getpid():
        steps.finish()
