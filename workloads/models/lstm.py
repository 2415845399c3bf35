"""A recurrent tagger."""

from __future__ import annotations

from typing import Callable

import torch
from torch import nn

from torchtrend import workload
from torchtrend.workloads.models._steps import SUITES, TASKS, classifier_step

VOCABULARY = 1024
TAGS = 16


class Tagger(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, TAGS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.words(tokens))
        logits: torch.Tensor = self.head(states)
        return logits.flatten(0, 1)


@workload(
    params={"batch": 8, "seq": 32, "width": 128, **TASKS},
    cuda_params={"batch": 64, "seq": 128, "width": 1024, **TASKS},
    suites=SUITES,
)
def model_lstm(
    device: str, batch: int, seq: int, width: int, task: str, mode: str
) -> Callable[[], torch.Tensor]:
    """A two-layer LSTM that tags each token, trained with Adam."""
    tokens = torch.randint(VOCABULARY, (batch, seq), device=device)
    labels = torch.randint(TAGS, (batch * seq,), device=device)
    step = classifier_step(Tagger(width).to(device), [tokens], labels, torch.optim.Adam, task, mode)
    return lambda: step()
