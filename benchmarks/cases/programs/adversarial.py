"""Two models with an optimizer each, of which one takes five steps in each pass."""

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 64))
critic = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
optimizers = [torch.optim.RMSprop(model.parameters(), 1e-5) for model in (generator, critic)]
for _ in range(50_000):
    for _ in range(5):
        optimizers[1].zero_grad()
        fakes = generator(torch.randn(64, 16)).detach()
        (critic(fakes).mean() - critic(torch.randn(64, 64)).mean()).backward()
        optimizers[1].step()
    optimizers[0].zero_grad()
    (-critic(generator(torch.randn(64, 16))).mean()).backward()
    optimizers[0].step()
