"""Training with ten small batches a step. With EXTRA=0.1 a step has eleven."""

import os
import sys
import time

import torch
from torch import nn

steps, extra = int(sys.argv[1]), float(os.environ.get("EXTRA", "0"))
model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, labels = torch.randn(64, 256), torch.randint(10, (64,))
ends = []
for _ in range(steps):
    optimizer.zero_grad()
    for _ in range(round(10 * (1 + extra))):
        nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    ends.append(time.perf_counter())
print((ends[-1] - ends[3]) / (len(ends) - 4))
