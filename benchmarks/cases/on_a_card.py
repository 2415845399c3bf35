"""Three cases whose verdicts are known: the build with PLANTED_SIDE=candidate does more work."""

import os

import torch

from torchtrend import workload

CANDIDATE = os.environ.get("PLANTED_SIDE") == "candidate"


def square(device):
    side = 4096 if device == "cuda" else 256
    return torch.rand(side, side, device=device)


@workload()
def unchanged(device):
    x = square(device)
    return lambda: x @ x


@workload()
def more_kernels(device):
    x = square(device)

    def call():
        for _ in range(3 if CANDIDATE else 1):
            y = x @ x
        return y

    return call


@workload()
def slower_host(device):
    x = torch.ones(8, device=device)

    def call():
        for _ in range(20):
            sum(range(3000 if CANDIDATE else 1000))
            x.mul_(1)
        return x

    return call
