"""Training that waits for its loader's two workers. With EXTRA=0.1 a read takes a tenth longer."""

import os
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

READ_SECONDS = 0.02 * (1 + float(os.environ.get("EXTRA", "0")))


class Remote:
    def __len__(self):
        return int(sys.argv[1])

    def __getitem__(self, index):
        time.sleep(READ_SECONDS)
        return torch.randn(64, 256)


model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
ends = []
for inputs in DataLoader(Remote(), batch_size=None, num_workers=2):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    ends.append(time.perf_counter())
print((ends[-1] - ends[3]) / (len(ends) - 4))
