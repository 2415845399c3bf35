"""Real slowdowns of compiled code. `benchmarks/compiled.py` has the releases of each."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchtrend import workload


@workload()
def out_into_slice(device: str) -> Callable[[], Tensor]:
    """Writes a gated product into half of a buffer with out=, then sums the rows."""
    x, y = torch.randn(2, 256, 256, device=device).unbind()

    def f(x: Tensor, y: Tensor) -> Tensor:
        both = x.new_zeros(256, 512)
        torch.mul(x.relu(), y + 1, out=both[:, :256])
        return (both * both).sum(1)

    compiled = torch.compile(f)
    return lambda: compiled(x, y)


@workload()
def inference_check(device: str) -> Callable[[], Tensor]:
    """Copies an activation only if it is an inference tensor, then reduces it."""
    x = torch.randn(256, 512, device=device)

    def f(x: Tensor) -> Tensor:
        h = (x * 2 + 1).relu()
        if h.is_inference():
            h = h.clone()
        return (h * x).sum(1)

    compiled = torch.compile(f)
    return lambda: compiled(x)


@workload()
def retained_activation(device: str) -> Callable[[], Tensor]:
    """Runs a chain of elementwise ops and keeps the gradient of one activation."""
    x = torch.randn(256, 512, device=device)
    w = torch.randn(512, device=device, requires_grad=True)

    def f(x: Tensor, w: Tensor) -> Tensor:
        h = x * w
        h.retain_grad()
        return ((h * h + 1) * (h - 2) * 0.5 + x).sum(1)

    compiled = torch.compile(f)
    return lambda: compiled(x, w)


@workload()
def counted_calls(device: str) -> Callable[[], Tensor]:
    """Runs a module that counts its own calls in an int attribute."""

    class Counted(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.calls = 0

        def forward(self, x: Tensor) -> Tensor:
            self.calls += 1
            return ((x * x + 1) * (x - 2) * 0.5 + x).sum(1)

    x = torch.randn(256, 512, device=device)
    compiled = torch.compile(Counted())
    return lambda: compiled(x)


@workload()
def joined_table_lookup(device: str) -> Callable[[], Tensor]:
    """Joins two scaled tables and gates a projection by a few of their rows."""
    a, b = torch.randn(2, 2048, 128, device=device).unbind()
    ids = torch.randint(4096, (16,), device=device)
    y = torch.randn(16, 32, device=device)
    w = torch.randn(32, 128, device=device)

    def f(a: Tensor, b: Tensor, ids: Tensor, y: Tensor, w: Tensor) -> Tensor:
        table = torch.cat([a * 2, b + 1])
        query = y @ w
        return table[ids] * query

    compiled = torch.compile(f)
    return lambda: compiled(a, b, ids, y, w)


@workload()
def tanh_edges(device: str) -> Callable[[], Tensor]:
    """Applies tanh to a sequence and subtracts its first steps from its last ones."""
    x = torch.randn(512, 512, device=device)

    def f(x: Tensor) -> Tensor:
        h = x.tanh()
        return h[-64:] - h[:64]

    compiled = torch.compile(f)
    return lambda: compiled(x)


@workload()
def row_baddbmm(device: str) -> Callable[[], Tensor]:
    """Multiplies many row vectors by a small matrix each, adds a bias and applies a ReLU."""
    x, bias = torch.randn(2, 1024, 1, 16, device=device).unbind()
    w = torch.randn(1024, 16, 16, device=device)

    def f(bias: Tensor, x: Tensor, w: Tensor) -> Tensor:
        return torch.baddbmm(bias, x, w).relu()

    compiled = torch.compile(f)
    return lambda: compiled(bias, x, w)


@workload()
def int8_concat(device: str) -> Callable[[], Tensor]:
    """Joins two int8 feature maps along the channels."""
    x, y = torch.randint(-100, 100, (2, 4, 3, 64, 64), device=device, dtype=torch.int8).unbind()

    def f(x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([x, y], 1)

    compiled = torch.compile(f)
    return lambda: compiled(x, y)


@workload()
def idle_blocks(device: str) -> Callable[[], Tensor]:
    """Runs a tiny tensor through 100 blocks of layers that do nothing in eval mode."""
    blocks = [nn.Sequential(nn.Dropout(0.1), nn.Identity(), nn.Dropout(0.2)) for _ in range(100)]
    model = nn.Sequential(*blocks, nn.ReLU()).eval()
    x = torch.randn(16, device=device)
    compiled = torch.compile(model)
    return lambda: compiled(x)


@workload()
def tiny_add(device: str) -> Callable[[], Tensor]:
    """Adds one to sixteen numbers, so that the call's own overhead is all there is."""
    x = torch.randn(16, device=device)

    def f(x: Tensor) -> Tensor:
        return x + 1

    compiled = torch.compile(f)
    return lambda: compiled(x)
