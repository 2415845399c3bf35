"""A cliff: reported as a backward pass 100 times slower at length 128 than at 64, on a GPU."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn.functional as F
from torch import nn

from torchtrend import phase, workload

LENGTHS = [32, 64, 128, 256]


@workload(
    params={"batch": 4, "length": LENGTHS},
    cuda_params={"batch": 128, "length": LENGTHS},
    suites={"forum": "*", "quick": "*.conv2d[*length=32]"},
    work=lambda batch, length: batch * length,
)
def textcnn(device: str, batch: int, length: int) -> dict[str, Callable[[], torch.Tensor]]:
    """One Adam step of a convolutional text classifier."""
    embedding, head = nn.Embedding(5000, 300), nn.Linear(3 * 256, 10)
    convs = [nn.Conv2d(1, 256, (height, 300)) for height in (2, 3, 4)]
    model = nn.ModuleList([embedding, *convs, head]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0)  # full work, but fixed weights
    tokens = torch.randint(5000, (batch + 1, length), device=device)
    labels = torch.randint(10, (batch,), device=device)

    def conv2d(conv: nn.Conv2d, words: torch.Tensor) -> torch.Tensor:
        return F.conv2d(words.unsqueeze(1), conv.weight, conv.bias).squeeze(3)

    def conv1d(conv: nn.Conv2d, words: torch.Tensor) -> torch.Tensor:
        return F.conv1d(words.transpose(1, 2), conv.weight.squeeze(1).transpose(1, 2), conv.bias)

    def step(convolve: Callable[..., torch.Tensor], rows: int = batch) -> torch.Tensor:
        with phase("forward"):
            words = embedding(tokens[:rows])
            pooled = [convolve(conv, words).relu().max(dim=2).values for conv in convs]
            features = torch.cat(pooled, dim=1)[:batch]
            loss = F.cross_entropy(head(F.dropout(features, 0.5)), labels)
        with phase("backward"):
            loss.backward()
        with phase("step"):
            optimizer.step()
            optimizer.zero_grad()
        return features.detach().mean(dim=1)  # unlike the loss, free of the dropout mask

    def cudnn_benchmark() -> torch.Tensor:
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            # torch caches cuDNN's algorithm by shape, whichever way it was chosen. One spare row
            # keeps this variant and conv2d from inheriting each other's choice.
            return step(conv2d, rows=batch + 1)
        finally:
            torch.backends.cudnn.benchmark = before

    variants = {"conv2d": lambda: step(conv2d), "conv1d": lambda: step(conv1d)}
    if device == "cuda":
        variants["cudnn_benchmark"] = cudnn_benchmark
    return variants
