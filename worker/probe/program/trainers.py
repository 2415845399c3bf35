"""The loops of Lightning's and transformers' trainers, which are rewritten as a project's are."""

from __future__ import annotations

import ast
import math
import re
from contextlib import suppress
from typing import Any

from torchtrend.worker.probe.program import effects

FILES = re.compile(
    r"/((?:lightning/pytorch|pytorch_lightning)/"
    r"(?:loops/(?:fit|training_epoch|evaluation|prediction)_loop|callbacks/model_checkpoint)\.py"
    r"|transformers/trainer(?:_callback)?\.py)$"
)
LOOP_FUNCTIONS = {"run", "_inner_training_loop", "_run_epoch", "evaluation_loop"}
# Of their conditions, only those that bring on an evaluation, a checkpoint or the end are steered.
SCHEDULES = re.compile(
    r"val_check_batch|check_val_every_n_epoch|_every_n_(train_steps|epochs)"
    r"|\b(eval|save|max)_steps\b.*\bstate\b"
)


def allows(function: str, node: Any) -> bool:
    """True if that loop or condition of a trainer is to be rewritten."""
    if isinstance(node, ast.For):  # not the batches of one step, which must all be accumulated
        return function in LOOP_FUNCTIONS and "batch_samples" not in effects.names(node.iter)
    if isinstance(node, ast.While):
        return function in LOOP_FUNCTIONS
    return isinstance(node, ast.Compare) and bool(SCHEDULES.search(effects.names(node)))


def length(loop: Any) -> int | None:
    """Return the passes of one of Lightning's `while` loops, given its `self`, if that is known."""
    with suppress(AttributeError, OverflowError, ValueError, TypeError, ZeroDivisionError):
        if hasattr(loop, "max_batches") and not hasattr(loop, "max_epochs"):
            return int(sum(loop.max_batches))
        trainer = loop.trainer
        batches = _or_endless(trainer.max_steps) * trainer.accumulate_grad_batches
        if not hasattr(loop, "max_epochs"):
            return int(min(trainer.num_training_batches, batches))
        epochs = _or_endless(loop.max_epochs) - trainer.current_epoch
        by_steps = batches / trainer.num_training_batches if batches < math.inf else math.inf
        return max(1, math.ceil(min(epochs, by_steps)))
    return None


def _or_endless(limit: int | None) -> float:
    return math.inf if limit is None or limit < 0 else limit
