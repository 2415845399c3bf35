"""Finding a program's steps, and stopping at their ends so that the builds can take turns.

The first run watches every kind of step and only counts. Later runs watch the one that was chosen.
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

ALL, OPTIMIZER, LOADER, MODULE = "all", "optimizer", "loader", "module"
TELLING_GROWTH, TELLING_SECONDS = 1.02, 0.1  # a count is told once it has grown or aged so much

Ended = Callable[[str, float], None]  # hears the kind of a step, and the seconds inside a module


def watch(plan: dict[str, Any]) -> None:
    if profiles.available() and (end := recording.start(plan["device"], plan)):
        atexit.register(lambda: channel.send("profile", ops=end(1)))
    kind, _, module = (plan.get("steps") or "").partition(" ")
    if not kind or not hasattr(torch, "nn"):
        return
    ended = _Tally().ended if kind == ALL else _Turns(plan["device"]).ended
    if kind in (ALL, OPTIMIZER):
        _watch_optimizers(ended)
    if kind in (ALL, LOADER):
        _watch_loaders(ended)
    if kind in (ALL, MODULE):
        _watch_modules(ended, module)


class _Tally:
    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, Any]] = {}
        self._told: dict[str, tuple[int, float]] = {}
        atexit.register(self._tell_the_rest)

    def ended(self, kind: str, seconds: float) -> None:
        its, now = self._kinds.setdefault(kind, {"count": 0, "seconds": 0.0}), monotonic()
        its.update(count=its["count"] + 1, seconds=its["seconds"] + seconds, at=now)
        count, at = self._told.get(kind, (0, 0.0))
        if (its["count"] > TELLING_GROWTH * count or now - at > TELLING_SECONDS) and _leads():
            self._told[kind] = its["count"], now
            channel.send("tally", kind=kind, **its)

    def _tell_the_rest(self) -> None:
        for kind in self._told:
            channel.send("tally", kind=kind, **self._kinds[kind])


class _Turns:
    def __init__(self, device: str) -> None:
        self._device = device
        self._left: float = 1
        self._steps = 0
        self._owner: tuple[int, int] | None = None
        self._end_profile: recording.End | None = None

    def ended(self, kind: str, seconds: float) -> None:
        self._left -= 1
        if self._left <= 0:
            self._gate()

    def _gate(self) -> None:
        me = os.getpid(), threading.get_ident()
        if self._owner is None and _leads() and channel.claim():
            self._owner = me
        if self._owner != me:
            self._left = 1 if self._owner and self._owner[0] == me[0] else math.inf
            return
        device_bytes, at = channel.drain(), monotonic()
        ops = self._end_profile and self._end_profile(self._steps)
        order = channel.gate(at=at, device_bytes=device_bytes, ops=ops)
        self._left = self._steps = order["steps"]
        self._end_profile = recording.start(self._device, order)


def _leads() -> bool:
    """Of several ranks the first does. A loader's worker, which may call modules, never does."""
    distributed = torch.distributed
    ranked = distributed.is_available() and distributed.is_initialized()
    return not (ranked and distributed.get_rank()) and torch.utils.data.get_worker_info() is None


def _tracing() -> Callable[[], bool]:
    """torch.compile reads our hooks too, and must find nothing in them."""
    for owner in (getattr(torch, "compiler", None), torch._utils):
        if hasattr(owner, "is_compiling"):
            return getattr(owner, "is_compiling")  # type: ignore[no-any-return]  # noqa: B009
    return bool


def _watch_optimizers(ended: Ended) -> None:
    tracing, optimizers = _tracing(), sys.modules["torch.optim.optimizer"]

    def after_step(*_: object) -> None:
        if not tracing():
            ended(OPTIMIZER, 0.0)

    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        optimizers.register_optimizer_step_post_hook(after_step)
        return
    initialise = optimizers.Optimizer.__init__

    @functools.wraps(initialise)
    def before_torch_2(self: Any, *arguments: Any, **options: Any) -> None:
        initialise(self, *arguments, **options)
        if not hasattr(step := type(self).step, "watched"):

            @functools.wraps(step)
            def watched(*arguments: Any, **options: Any) -> Any:
                result = step(*arguments, **options)
                after_step()
                return result

            vars(watched)["watched"] = True
            type(self).step = watched

    optimizers.Optimizer.__init__ = before_torch_2


def _watch_loaders(ended: Ended) -> None:
    iterators = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
    fetch = iterators.__next__

    def __next__(self: Any) -> Any:
        if self._num_yielded:  # asking for a batch ends the step of the one before
            ended(LOADER, 0.0)
        return fetch(self)

    iterators.__next__ = __next__


def _watch_modules(ended: Ended, only: str) -> None:
    """Calls that no other module makes. With `only`, no class but that one pays for it."""
    tracing, inside = _tracing(), threading.local()
    module: Any = torch.nn.Module

    def watched(call: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(self: Any, *arguments: Any, **options: Any) -> Any:
            if tracing() or getattr(inside, "busy", False):
                return call(self, *arguments, **options)
            inside.busy, start = True, monotonic()
            try:
                result = call(self, *arguments, **options)
            finally:
                inside.busy = False
            ended(f"{MODULE} {type(self).__name__}", monotonic() - start)
            return result

        return __call__

    plain, plain_new = module.__call__, module.__init__
    if not only:
        module.__call__ = watched(plain)
        return
    seen: set[type] = set()

    def notice(self: Any) -> None:
        kind: Any = type(self)
        if kind.__name__ == only and kind not in seen:
            seen.add(kind)
            kind.__call__ = watched(kind.__call__)

    def noticing(method: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(method)
        def noticed(self: Any, *arguments: Any, **options: Any) -> None:
            if not tracing():
                notice(self)
            method(self, *arguments, **options)

        return noticed

    for name, method in [("__init__", plain_new), ("__setstate__", module.__setstate__)]:
        setattr(module, name, noticing(method))
