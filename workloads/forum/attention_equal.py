"""A hidden sync: a host profiler charged 60 to 80 % of an attention stack to `torch.equal`."""

from __future__ import annotations

from typing import Callable

import torch
from torch import nn

from torchtrend import workload


@workload(
    params={"seq": 32},
    cuda_params={"seq": 1024},
    suites={"forum": "*", "quick": "*.torch_equal[*]"},
)
def attention_equal(device: str, seq: int) -> dict[str, Callable[[], torch.Tensor]]:
    """Twenty attention layers, with and without a check that query and key are equal."""
    layers = [nn.MultiheadAttention(256, 8).to(device).requires_grad_(False) for _ in range(20)]
    start = torch.randn(seq, 2, 256, device=device)
    position = torch.randn(seq, 2, 256, device=device)

    def stack(equal: Callable[[torch.Tensor, torch.Tensor], bool]) -> torch.Tensor:
        value = start
        for layer in layers:
            query, key = value + position, value + position
            if not equal(query, key):
                raise ArithmeticError("the same sum gave two results")
            value = value + layer(query, key, value)[0]
        return value

    return {
        "no_check": lambda: stack(lambda query, key: True),
        "torch_equal": lambda: stack(lambda query, key: torch.equal(query, key)),
        "eq_all": lambda: stack(lambda query, key: bool(query.eq(key).all())),
    }
