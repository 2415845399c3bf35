"""A click predictor over sparse embedding tables."""

from __future__ import annotations

from typing import Callable

import torch
from torch import nn

from torchtrend import workload
from torchtrend.workloads.models._steps import SUITES, TASKS, classifier_step

TABLES = 4
WIDTH = 32
BAG_SIZE = 20
DENSE_FEATURES = 13


class Recommender(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(rows, WIDTH, mode="mean", sparse=True) for _ in range(TABLES)
        )
        self.bottom = nn.Sequential(nn.Linear(DENSE_FEATURES, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.top = nn.Sequential(
            nn.Linear(WIDTH + (TABLES + 1) ** 2, 256), nn.ReLU(), nn.Linear(256, 2)
        )

    def forward(self, dense: torch.Tensor, bags: torch.Tensor) -> torch.Tensor:
        user = self.bottom(dense)
        vectors = torch.stack([user, *(table(bags[i]) for i, table in enumerate(self.tables))], 1)
        interactions = (vectors @ vectors.transpose(1, 2)).flatten(1)
        logits: torch.Tensor = self.top(torch.cat([user, interactions], dim=1))
        return logits


@workload(
    params={"batch": 512, "rows": 20_000, **TASKS},
    cuda_params={"batch": 16_384, "rows": 500_000, **TASKS},
    suites=SUITES,
)
def model_recommender(
    device: str, batch: int, rows: int, task: str, mode: str
) -> Callable[[], torch.Tensor]:
    """Four sparse EmbeddingBag tables and their pairwise products, trained with SGD."""
    model = Recommender(rows).to(device)
    dense = torch.randn(batch, DENSE_FEATURES, device=device)
    bags = torch.randint(rows, (TABLES, batch, BAG_SIZE), device=device)
    clicks = torch.randint(2, (batch,), device=device)
    step = classifier_step(model, [dense, bags], clicks, torch.optim.SGD, task, mode)
    return lambda: step()
