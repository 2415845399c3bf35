"""Ops that really got slower from 2.6.0 to 2.7.1, and larger steps to bury them in.

The benchmark appends a `declare` line for each case that a run needs.
"""

from collections.abc import Callable

import torch
from torch import nn

from torchtrend import workload

COMPLEX = "x = torch.randn({}, dtype=torch.complex64)"
# The op that should be blamed: (set-up, statement)
OPS = {
    "exponential_": ("x = torch.empty(16_384)", "x.exponential_()"),
    "bernoulli_": ("x = torch.empty(32_768)", "x.bernoulli_(0.5)"),
    "div": (COMPLEX.format(65_536), "x / x"),
    "reciprocal": (COMPLEX.format(65_536), "x.reciprocal()"),
    "sigmoid": (COMPLEX.format(8_192), "x.sigmoid()"),
    "exp": (COMPLEX.format(8_192), "x.exp()"),
    "exp2": (COMPLEX.format(8_192), "x.exp2()"),
    "asin": (COMPLEX.format(8_192), "x.asin()"),
    "cumsum": ("x = torch.randint(9, (1024, 256))", "x.cumsum(1)"),
    "max": ("x = torch.randn(512, 256, dtype=torch.float64)", "x.max()"),
    "index": ("x, i = torch.randn(512, 256), torch.randint(512, (512,))", "x[i]"),
    "special_modified_bessel_k0": (
        "x = torch.rand(16_384, dtype=torch.float64) + 0.5",
        "torch.special.modified_bessel_k0(x)",
    ),
}
STEPS = ["transformer", "convnet", "mlp"]


def training_step(name: str) -> Callable[[], object]:
    if name == "transformer":
        model, x = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0), torch.randn(64, 4, 128)
    elif name == "convnet":
        layers = [(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(3)]
        model, x = nn.Sequential(*sum(layers, ())), torch.randn(8, 16, 32, 32)
    else:
        layers = [(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256)) for _ in range(4)]
        model, x = nn.Sequential(*sum(layers, ())), torch.randn(192, 256)
    return lambda: torch.autograd.grad(model(x).square().mean(), list(model.parameters()))[0]


def declare(name: str, step: str | None, op: str | None, runs: int) -> None:
    @workload(name=name)
    def case(device: str) -> Callable[[], object]:
        setup, statement = OPS[op] if op else ("", "None")
        scope = {"torch": torch}
        exec(setup, scope)
        run, rest = eval(f"lambda: {statement}", scope), training_step(step) if step else int

        def call() -> object:
            for _ in range(runs):
                run()
            return rest()

        return call
