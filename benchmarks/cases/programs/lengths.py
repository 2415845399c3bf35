"""Inference on inputs whose lengths are drawn with no seed, and differ a hundredfold."""

import random

import torch
from torch import nn

model = nn.GRU(32, 64).eval()
with torch.no_grad():
    for _ in range(150):
        model(torch.randn(int(10 ** random.uniform(1, 3)), 4, 32))
