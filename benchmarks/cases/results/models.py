"""Small models of the usual kinds, and the loop that trains them."""

import torch
from torch import nn
from torch.nn import functional


def mlp(dropout=0.0):
    hidden = nn.Linear(32, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 128), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(128, 10))


def convnet():
    norm = nn.BatchNorm2d
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), norm(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), norm(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(32, 10)),
    )


class Encoder(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 64), nn.Linear(64, 10)
        layer = nn.TransformerEncoderLayer(64, 4, 128, dropout, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 32), nn.Linear(64, 10)
        self.cells = nn.LSTM(32, 64, num_layers=2, dropout=0.1, batch_first=True)

    def forward(self, tokens):
        return self.head(self.cells(self.embed(tokens))[0][:, -1])


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.route, self.experts = nn.Linear(32, 4), nn.ModuleList(mlp() for _ in range(4))

    def forward(self, x):
        weight, choice = self.route(x).softmax(1).max(1, keepdim=True)
        return sum(weight * (choice == n) * expert(x) for n, expert in enumerate(self.experts))


def vectors(count=64):
    x = torch.randn(count, 32)
    return x, x[:, :10].argmax(1)


def images(count=16):
    x = torch.randn(count, 3, 16, 16)
    return x, x[:, 0, :10].mean(2).argmax(1)


def sentences(count=16):
    x = torch.randint(50, (count, 24))
    return x, x[:, -1] % 10


def fit(model, optimizer, batches, after_step=None, autocast=False, clip=None):
    """Train on the batches, evaluate on the last, and print the final loss."""
    for x, y in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip).item()
        optimizer.step()
        if after_step:
            after_step()
    with torch.no_grad():
        print("accuracy", (model.eval()(x).argmax(1) == y).float().mean().item())
    print("final", loss.item())
