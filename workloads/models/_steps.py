"""What the models share: their tasks, their suites, and the step that is timed."""

from __future__ import annotations

from typing import Callable, Sequence

import torch
import torch.nn.functional as F

from torchtrend import phase

TASKS = {"task": ["train", "infer"], "mode": ["eager", "compile"]}
SUITES = {"models": "*mode=eager*", "compiled": "*mode=compile*"}


def classifier_step(
    model: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    labels: torch.Tensor,
    optimizer_class: Callable[..., torch.optim.Optimizer],
    task: str,
    mode: str,
) -> Callable[[], torch.Tensor]:
    """Return one step of training or inference. Its first call compiles, not this set-up."""
    model.train(task == "train")
    forward = torch.compile(model) if mode == "compile" else model

    def infer() -> torch.Tensor:
        with torch.no_grad():
            logits: torch.Tensor = forward(*inputs)
        return logits

    if task == "infer":
        return infer
    optimizer = optimizer_class(model.parameters(), lr=0)  # full work, but fixed weights

    def train() -> torch.Tensor:
        with phase("forward"):
            loss = F.cross_entropy(forward(*inputs), labels)
        with phase("backward"):
            loss.backward()
        with phase("step"):
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return train
