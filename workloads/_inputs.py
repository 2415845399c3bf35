"""Inputs that are the same in every build, on every device and under every seed.

torch's generators change between releases, so these values come from an integer hash.
"""

from __future__ import annotations

import functools
from typing import Sequence

import torch

POOL_SIZE = 1_048_573  # a prime, so that the rows of a larger tensor do not repeat
STREAM_STRIDE = 40_961  # how far apart in the pool two streams begin


def uniform(shape: Sequence[int], device: str, stream: int = 0) -> torch.Tensor:
    """Return float32 values strictly between 0 and 1. Each stream gives other values."""
    count = torch.Size(shape).numel()
    pool = _pool(device)
    start = stream * STREAM_STRIDE % POOL_SIZE
    if start + count > POOL_SIZE:
        pool = pool.repeat((start + count) // POOL_SIZE + 1)
    return pool[start : start + count].clone().view(tuple(shape))


def signed(shape: Sequence[int], device: str, stream: int = 0) -> torch.Tensor:
    """Return float32 values strictly between -1 and 1, none of them zero."""
    return uniform(shape, device, stream).mul_(2).sub_(1)


def integers(below: int, shape: Sequence[int], device: str, stream: int = 0) -> torch.Tensor:
    """Return int64 values from 0 to `below - 1`."""
    return uniform(shape, device, stream).double().mul_(below).long()


@functools.lru_cache(maxsize=None)
def _pool(device: str) -> torch.Tensor:
    bits = torch.arange(1, POOL_SIZE + 1)
    for _ in range(3):
        bits = (bits * 0x45D9F3B) & 0xFFFFFFFF  # stays below 2**63
        bits ^= bits >> 16
    # Odd multiples of 2**-24 are exact in float32, and never 0, 0.5 or 1.
    return (((bits >> 8) | 1).float() / 2**24).to(device)
