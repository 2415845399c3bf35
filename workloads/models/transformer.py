"""A causal transformer language model."""

from __future__ import annotations

from typing import Callable

import torch
from torch import nn

from torchtrend import workload
from torchtrend.workloads.models._steps import SUITES, TASKS, classifier_step

VOCABULARY = 1024
LAYERS = 2
HEAD_SIZE = 32


class LanguageModel(nn.Module):
    def __init__(self, seq: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.randn(seq, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // HEAD_SIZE, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, tokens: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.positions
        for layer in self.layers:
            x = layer(x, future)
        logits: torch.Tensor = self.head(x)
        return logits.flatten(0, 1)


@workload(
    params={"batch": 4, "seq": 64, "width": 128, **TASKS},
    cuda_params={"batch": 16, "seq": 512, "width": 768, **TASKS},
    suites=SUITES,
)
def model_transformer(
    device: str, batch: int, seq: int, width: int, task: str, mode: str
) -> Callable[[], torch.Tensor]:
    """A two-layer causal transformer that predicts the next token, trained with AdamW."""
    model = LanguageModel(seq, width).to(device)
    text = torch.randint(VOCABULARY, (batch, seq + 1), device=device)
    future = torch.ones(seq, seq, dtype=torch.bool, device=device).triu(1)
    inputs, labels = [text[:, :-1], future], text[:, 1:].flatten()
    step = classifier_step(model, inputs, labels, torch.optim.AdamW, task, mode)
    return lambda: step()
