"""A model of your own as workloads: one training step, and inference at two batch sizes."""

from collections.abc import Callable

import torch
from torch import nn

from torchtrend import phase, workload


def model(device: str) -> nn.Module:
    layers = nn.Linear(128, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10)
    return nn.Sequential(*layers).to(device)


@workload(params={"batch": [1, 64]})
def infer(device: str, batch: int) -> Callable[[], torch.Tensor]:
    net, x = model(device).eval(), torch.randn(batch, 128, device=device)
    return torch.no_grad()(lambda: net(x))


@workload()
def train(device: str) -> Callable[[], torch.Tensor]:
    net, x = model(device), torch.randn(64, 128, device=device)
    labels = torch.randint(10, (64,), device=device)

    def step() -> torch.Tensor:
        net.zero_grad()
        with phase("forward"):
            loss = nn.functional.cross_entropy(net(x), labels)
        with phase("backward"):
            loss.backward()
        return loss

    return step
