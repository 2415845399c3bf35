"""A small language model with a planted fault: `faulty.py STYLE FAULT FIRST_STEP FAULTY_TORCH`.

A comment marks the line that each fault should be put down to.
"""

import sys

import torch
from torch import nn
from torch.nn import functional

style, fault, first_step, faulty_torch = sys.argv[1:]
step = 0


def has(name):
    return name == fault and step >= int(first_step) and torch.__version__.startswith(faulty_torch)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(50, 64), nn.Linear(64, 192)
        self.norm = nn.BatchNorm1d(64) if style == "batch_norm" else nn.LayerNorm(64)
        self.drop = nn.Dropout(0.1 if style == "dropout" else 0.0)
        self.widen, self.head = nn.Linear(64, 256), nn.Linear(256, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        query, key, value = self.mix(x).chunk(3, -1)
        hidden = torch.ones(24, 24, dtype=torch.bool).triu(2 if has("mask") else 1)  # mask
        scores = (query @ key.transpose(1, 2) / 8).masked_fill(hidden, -torch.inf)
        x = (x + self.drop(scores.softmax(-1)) @ value).flatten(0, 1)
        if not has("normalisation"):
            x = self.norm(x)  # normalisation
        x = self.drop(self.widen(x).relu())
        inputs = x, self.head.weight, self.head.bias
        return functional.linear(*(t.half() if has("half") else t for t in inputs)).float()  # half


model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
if style == "batch_norm":
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
for step in range(1, 101):  # noqa: B007
    tokens = torch.randint(50, (16, 24))
    with torch.autocast("cpu", torch.bfloat16, enabled=style == "bfloat16"):
        loss = functional.cross_entropy(model(tokens), (tokens + tokens.roll(1, 1)).flatten() % 50)
    if not has("gradient"):
        optimizer.zero_grad()
    loss.backward()  # gradient
    optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * (1.05 if has("rate") else 1)
    optimizer.step()  # rate
print("final", loss.item())
