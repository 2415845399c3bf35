"""Giving a run the random numbers that the reference drew, and noting where its own were others."""

from __future__ import annotations

import json
import random
import sys
import threading
from functools import partial
from typing import Any, Callable

import torch

from torchtrend.worker.probe import call_sites, graphs, kernels, op_calls
from torchtrend.worker.probe.failures import result_or_none
from torchtrend.worker.probe.program import channel
from torchtrend.worker.probe.program.progress import progress
from torchtrend.worker.probe.program.results.watcher import Watcher, is_being_captured, leaves_of

# Every other random op of torch's ends in one of these, except in a fused or a compiled kernel.
RANDOM_OPS = """
    bernoulli_.float bernoulli_.Tensor uniform_ normal_ random_ random_.from random_.to
    exponential_ geometric_ cauchy_ log_normal_ randperm.generator_out multinomial poisson
    binomial _standard_gamma _sample_dirichlet native_dropout
"""
COMPILED_SEEDS_FROM = -(2**63)  # compiled code draws the seeds of its own generator from here on

_seeds = random.Random(1)


def reseed() -> None:
    """Give torch's generators other seeds, which reach only the draws that are not replayed."""
    torch.default_generator.manual_seed(_seeds.getrandbits(32))
    if torch.cuda.is_initialized() and not graphs.is_capturing():  # which allows no new seed
        torch.cuda.manual_seed_all(_seeds.getrandbits(32))


class Draws:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._thread = watcher, watcher.thread
        self._own_sites = set(watcher.order.get("own_draws_at", ()))  # where it keeps its own
        self._reported: set[tuple[str | None, str | None]] = set()

    def install(self) -> None:
        for op in kernels.overloads(RANDOM_OPS):
            kernels.register(op, partial(self._draw, op, kernels.kernel_of(op)))

    def _draw(self, op: Any, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        watcher = self._watcher
        is_nested = watcher.is_busy or getattr(self._thread, "is_drawing", False)
        if is_nested or threading.get_ident() != progress.thread or watcher.steps.is_over:
            return kernel(*args, **kwargs)
        if watcher.role == "reseeded":
            reseed()
        self._thread.is_drawing = True
        try:
            result = kernel(*args, **kwargs)
        finally:
            self._thread.is_drawing = False
        if (
            all(map(kernels.is_dense, drawn := kernels.tensors_in(result)))
            and not is_being_captured()
        ):
            with watcher.busy():
                self._observe(op, args, kwargs, drawn)
        return result

    def _observe(self, op: Any, args: Any, kwargs: Any, drawn: list[Any]) -> None:
        watcher, name = self._watcher, f"aten::{str(op).split('.')[1]}"
        # Another rate or range is another draw, and must not be replaced by the reference's.
        numbers = [f"{value:.6g}" for value in args if isinstance(value, (int, float))]
        # Releases fold the leading dimensions of attention in different ways.
        form = drawn[0].numel(), drawn[0].shape[-2:], str(drawn[0].dtype)
        seen = watcher.observation("draw", json.dumps([name, numbers, *form]))
        is_seed = f"{COMPILED_SEEDS_FROM:.6g}" in numbers
        keeps_own = watcher.role == "reseeded" and (is_seed or seen.source in self._own_sites)
        is_dropout = name == "aten::native_dropout"  # its result is the input with a mask applied
        numbers_drawn = partial(leaves_of, drawn[is_dropout:])
        if not (outcome := watcher.observer().draw(seen, numbers_drawn, not keeps_own)):
            return
        if is_dropout and args[1] < 1:
            drawn[0].copy_(args[0] * drawn[1] / (1 - args[1]))
        if (outcome["outcome"], seen.source) not in self._reported:
            self._reported.add((outcome["outcome"], seen.source))
            _, module = call_sites.Sites().of(sys._getframe())
            call = result_or_none(op_calls.describe_call, op, args, kwargs)
            channel.send("draw", **outcome, **seen._asdict(), op=name, module=module, call=call)
