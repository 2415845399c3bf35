"""Two ranks on gloo, under torchrun or else spawned on a fixed port, as in PyTorch's tutorial."""

import os

import torch
from torch import distributed, nn


def train(rank):
    distributed.init_process_group("gloo", rank=rank, world_size=2)
    layers = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 50_001):
        optimizer.zero_grad()
        model(torch.randn(128, 256)).square().mean().backward()
        optimizer.step()
        if rank == 0 and step % 10_000 == 0:
            torch.save(layers.state_dict(), "checkpoint.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
        torch.multiprocessing.spawn(train, nprocs=2)
