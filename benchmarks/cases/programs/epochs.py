"""Epochs whose evaluation is a quarter of the run or less. EVALUATION=2 doubles its work."""

import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

repeats = int(os.environ.get("EVALUATION", "1"))
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.Adam(model.parameters())
data = TensorDataset(torch.randn(40_000, 256), torch.randint(10, (40_000,)))
for epoch in range(40):
    model.train()
    for inputs, labels in DataLoader(data, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for batch in range(1_000):
            for _ in range(repeats):
                model(data.tensors[0][batch : batch + 64]).argmax(1)
    if epoch % 10 == 9:
        torch.save(model.state_dict(), f"epoch-{epoch}.pt")
