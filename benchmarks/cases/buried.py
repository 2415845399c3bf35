"""Training steps with a case of the `ops` suite buried in them, on the line that says so.

The benchmark appends a `declare` line for each case that a run needs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from torchtrend import workload
from torchtrend.loading import load

STEPS = ["transformer", "convnet", "mlp"]


class Middle(nn.Module):
    def __init__(self, op: Callable[[], object], runs: int) -> None:
        super().__init__()
        self.op, self.runs = op, runs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = (x - x.mean()).clone()
        for _ in range(self.runs):
            self.op()  # buried
        return x / x.abs().amax()


def model_and_batch(step: str, middle: nn.Module) -> tuple[nn.Module, torch.Tensor]:
    if step == "transformer":
        layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0)
        return nn.Sequential(layer, middle), torch.randn(64, 4, 128)
    if step == "convnet":
        layers = [(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(3)]
        batch = torch.randn(8, 16, 32, 32)
    else:
        layers = [(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256)) for _ in range(4)]
        batch = torch.randn(192, 256)
    return nn.Sequential(*layers[0], middle, *sum(layers[1:], ())), batch


def declare(name: str, step: str, runs: int = 0, *of_ops: Any) -> None:
    """`of_ops` is the source, the workload and the parameters of a case."""

    @workload(name=name)
    def case(device: str) -> Callable[[], object]:
        op: Callable[[], object] = int
        if of_ops:
            source, wanted, params = of_ops
            op = next(w for w in load(source) if w.name == wanted).function(device, **params)
        model, batch = model_and_batch(step, Middle(op, runs))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

        def call() -> None:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        return lambda: call()
