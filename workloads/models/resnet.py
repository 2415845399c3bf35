"""A residual image classifier."""

from __future__ import annotations

from functools import partial
from typing import Callable

import torch
from torch import nn

from torchtrend import workload
from torchtrend.workloads.models._steps import SUITES, TASKS, classifier_step

CLASSES = 10


def normalised_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = normalised_conv(inputs, outputs, 3, stride)
        self.second = normalised_conv(outputs, outputs, 3)
        self.skip = nn.Identity() if stride == 1 else normalised_conv(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(self.first(x).relu()) + self.skip(x))


@workload(
    params={"batch": 8, "size": 64, "width": 16, **TASKS},
    cuda_params={"batch": 64, "size": 224, "width": 64, **TASKS},
    suites=SUITES,
)
def model_resnet(
    device: str, batch: int, size: int, width: int, task: str, mode: str
) -> Callable[[], torch.Tensor]:
    """A ResNet-10 that classifies images, trained with SGD and momentum."""
    stem = [normalised_conv(3, width, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)]
    blocks = [Block(a * width, b * width) for a, b in [(1, 1), (1, 2), (2, 4), (4, 8)]]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, CLASSES)]
    model = nn.Sequential(*stem, *blocks, *head).to(device)
    images = torch.randn(batch, 3, size, size, device=device)
    labels = torch.randint(CLASSES, (batch,), device=device)
    optimizer_class = partial(torch.optim.SGD, momentum=0.9)
    step = classifier_step(model, [images], labels, optimizer_class, task, mode)
    return lambda: step()
