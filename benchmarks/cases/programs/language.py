"""A small transformer in a `while` loop, with a schedule, and an evaluation every 2,000 steps."""

import math

import torch
from torch import nn

WARM_UP, STEPS = 500, 60_000
layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.Sequential(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 100))
optimizer = torch.optim.AdamW(model.parameters())


def loss():
    tokens = torch.randint(100, (8, 33))
    return nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])


def rate(step):
    if step < WARM_UP:
        return step / WARM_UP
    progress = (step - WARM_UP) / (STEPS - WARM_UP)
    assert 0 <= progress <= 1
    return math.cos(progress * math.pi / 2)


step = 0
while True:
    optimizer.param_groups[0]["lr"] = 1e-3 * rate(step)
    if step % 2_000 == 0 and step > 0:
        model.eval()
        with torch.no_grad():
            print(step, sum(loss().item() for _ in range(400)) / 400)
        model.train()
        torch.save(model.state_dict(), "checkpoint.pt")
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
    step += 1
    if step >= STEPS:
        break
