"""Hooks on torch that mark a model's work: an optimizer's step, a batch, or a call of a module.

Marks tell which loop is the main one. Where that loop is a library's and so not rewritten, the
marks of one kind are themselves the steps: "optimizer", "loader", or "module" and a class's name.
Work that is captured in a CUDA graph is marked at each replay.
"""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import weakref
from typing import Any, Callable

import torch

from torchtrend.worker.probe import graphs
from torchtrend.worker.probe.program import channel, costs, waits
from torchtrend.worker.probe.program.progress import is_loader_worker, is_main_process, progress

OnStep = Callable[[str, float], object]  # takes the kind of a step, and its seconds inside a module
Call = Callable[..., Any]


def wrap(owner: Any, name: str, hook: Call) -> None:
    """Route calls of a method or function through `hook`, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if progress.is_compiling():
            return original(*args, **kwargs)
        return hook(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def watch(kind: str | None, on_step: OnStep) -> None:
    """Call `on_step` at each mark of that kind, or of "all". Optimizers are always counted."""
    if not hasattr(torch, "nn"):
        return
    progress.is_compiling = _find_is_compiling()
    kind, _, class_name = (kind or "").partition(" ")
    _hook_optimizers(on_step if kind in ("all", "optimizer") else None)
    _hook_evaluations()
    if kind in ("all", "loader"):
        _hook_loaders(on_step)
    if kind in ("all", "module"):
        _hook_modules(on_step, class_name)


class MarkCounter:
    """Counts the marks of each kind, and sends a count once it is 10 % higher or 0.1 s old."""

    def __init__(self) -> None:
        self._tallies: dict[str, dict[str, Any]] = {}
        self._last_sent: dict[str, tuple[int, float]] = {}  # the count and the time
        atexit.register(self._send_final_counts)

    def on_step(self, kind: str, seconds: float) -> None:
        tally = self._tallies.setdefault(kind, {"count": 0, "seconds": 0.0})
        now, shared = channel.clock(), channel.shared()
        tally.update(count=tally["count"] + 1, seconds=tally["seconds"] + seconds, at=now)
        shared[channel.FIRST_WORK_AT] = shared[channel.FIRST_WORK_AT] or now
        shared[channel.WORK_COUNT] += 1
        sent_count, sent_at = self._last_sent.get(kind, (0, 0.0))
        if tally["count"] <= 1.1 * sent_count and now - sent_at <= 0.1:
            return
        self._last_sent[kind] = tally["count"], now
        if is_main_process():
            channel.send(
                "marks", kind=kind, **tally, in_loop=bool(progress.visits), **channel.torch_facts()
            )
            waits.start_sampling()
        elif not is_loader_worker():
            channel.send("rank", **channel.torch_facts())

    def _send_final_counts(self) -> None:
        for kind in self._last_sent if is_main_process() else ():
            channel.send("marks", kind=kind, **self._tallies[kind], in_loop=False)


def _count(mark: str) -> None:
    progress.marks[mark] += threading.get_ident() == progress.thread


def _find_is_compiling() -> Any:
    """Return torch's `is_compiling`. torch.compile traces our hooks, and must find them empty."""
    for module in (getattr(torch, "compiler", None), torch._utils):
        if is_compiling := getattr(module, "is_compiling", None):
            return is_compiling
    return bool  # the cheapest function that returns False


def _hook_evaluations() -> None:
    """Count the calls that show a rare pass of a loop to be an evaluation or a checkpoint."""
    module_class: Any = torch.nn.Module
    train, save = module_class.train, torch.save

    def count() -> None:
        if not progress.is_compiling():
            progress.totals = costs.add(progress.totals, {costs.EVALUATIONS: 1})

    @functools.wraps(train)
    def counted_train(self: Any, mode: bool = True) -> Any:
        if not mode:  # every `eval` comes here
            count()
        return train(self, mode)

    @functools.wraps(save)
    def counted_save(*arguments: Any, **options: Any) -> Any:
        count()
        return save(*arguments, **options)

    module_class.train, vars(torch)["save"] = counted_train, counted_save


def _hook_optimizers(on_step: OnStep | None) -> None:
    """Count every optimizer's steps. Only those of the first that is still alive end a step."""
    is_compiling, optimizers = progress.is_compiling, sys.modules["torch.optim.optimizer"]
    first: Callable[[], object] = type(None)

    def after_step(optimizer: object, *_: object) -> None:
        nonlocal first
        if is_compiling() or graphs.defer(functools.partial(after_step, optimizer)):
            return
        _count("optimizer")
        if first() is None:
            first = weakref.ref(optimizer)
        if on_step and first() is optimizer:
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
                after_step(arguments[0])
                return result

            vars(hooked_step)["torchtrend_hook"] = True
            type(self).step = hooked_step

    optimizers.Optimizer.__init__ = init_and_hook


def _hook_loaders(on_step: OnStep) -> None:
    iterator_class = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
    next_batch = iterator_class.__next__

    def __next__(self: Any) -> Any:
        _count("loader")
        if self._num_yielded:  # asking for a batch ends the step of the one before
            on_step("loader", 0.0)
        return next_batch(self)

    iterator_class.__next__ = __next__


def _hook_modules(on_step: OnStep, class_name: str) -> None:
    """Take each outermost call of a module as a step. With a `class_name`, slow no other class."""
    is_compiling, thread = progress.is_compiling, threading.local()
    base_class: Any = torch.nn.Module

    def mark(kind: str, seconds: float) -> None:
        is_replay_in_module = getattr(thread, "in_module", False)
        if not (is_replay_in_module or graphs.defer(functools.partial(mark, kind, seconds))):
            _count("module")
            on_step(kind, seconds)

    def hook_class(module_class: Any) -> None:
        call = module_class.__call__

        def __call__(self: Any, *arguments: Any, **options: Any) -> Any:
            if is_compiling() or getattr(thread, "in_module", False):
                return call(self, *arguments, **options)
            thread.in_module, start = True, channel.clock()
            try:
                result = call(self, *arguments, **options)
            finally:
                thread.in_module = False
            mark(f"module {type(self).__name__}", channel.clock() - start)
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
