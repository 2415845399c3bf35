"""The curve of a program's loss: what it calls `backward` on, at the first line that does."""

from __future__ import annotations

import atexit
import sys
from functools import partial
from typing import Any

import torch

from torchtrend.worker.probe import graphs, kernels
from torchtrend.worker.probe.program import channel, sources
from torchtrend.worker.probe.program.marks import Call, wrap
from torchtrend.worker.probe.program.progress import is_main_process, progress

MAX_LOSSES, BATCH = 1000, 32


def watch() -> None:
    """Send the losses until a loop is cut, since runs that are cut elsewhere part ways there."""
    unsent: list[Any] = []  # as tensors, so that a card is seldom waited for
    lines: list[str | None] = []

    def send() -> None:
        if unsent and is_main_process():
            channel.send("losses", values=[float(loss.cpu()) for loss in unsent])
        unsent.clear()

    def is_due() -> bool:
        return len(lines) < MAX_LOSSES and not progress.cuts

    def add(loss: Any, line: str | None) -> None:
        if graphs.defer(partial(add, loss, line)) or graphs.is_capturing():
            return
        if is_due() and line == next(iter(lines), line):
            lines.append(line)
            unsent.append(loss.clone())
        if len(unsent) >= min(BATCH, len(lines) / 2):
            send()

    def record(backward: Call, loss: Any, *args: Any, **kwargs: Any) -> Any:
        if is_due() and kernels.is_dense(loss) and loss.numel() == 1:
            add(loss.detach(), sources.user_line(sys._getframe()))
        return backward(loss, *args, **kwargs)

    if kernels.is_available():
        wrap(torch.Tensor, "backward", record)
        atexit.register(send)
