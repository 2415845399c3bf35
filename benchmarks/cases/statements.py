"""Twelve varied statements from 2 µs to 20 ms, and real extra work to plant in them.

torchtrend, asv and torch.utils.benchmark all time the callables that `build` returns.
"""

import os
from collections.abc import Callable
from itertools import cycle

import torch
import torch.nn.functional as F

# name: (set-up, statement, how often one call runs the statement)
STATEMENTS = {
    "tiny_add": ("x = torch.randn(64)", "x.add(1)", 1),
    "tiny_softmax": ("x = torch.randn(16, 64)", "x.softmax(1)", 1),
    "small_linear": ("x, w = torch.randn(8, 32), torch.randn(32, 32)", "F.linear(x, w)", 1),
    "cat": ("x = [torch.randn(32, 64) for _ in range(8)]", "torch.cat(x)", 10),
    "layer_norm": ("x = torch.randn(32, 256)", "F.layer_norm(x, (256,))", 10),
    "sum": ("x = torch.randn(200_000)", "x.sum()", 10),
    "gather_rows": ("x, i = torch.randn(9999, 64), torch.randint(9999, (512,))", "x[i]", 10),
    "matmul": ("x = torch.randn(128, 128)", "x @ x", 10),
    "backward": (
        "x, w = torch.randn(32, 64), torch.randn(64, 64, requires_grad=True)",
        "torch.autograd.grad((x @ w).tanh().sum(), w)",
        10,
    ),
    "conv2d": (
        "x, w = torch.randn(1, 16, 32, 32), torch.randn(16, 16, 3, 3)",
        "F.conv2d(x, w)",
        10,
    ),
    "sort": ("x = torch.randn(8_000)", "x.sort().values", 10),
    "log_softmax": ("x = torch.randn(24, 50257)", "x.log_softmax(1)", 10),
}


def build(name: str, percent: float) -> Callable[[], object]:
    """In the candidate, the statement runs `percent` % more often: 11 or 12 times for 10."""
    setup, statement, runs = STATEMENTS[name]
    scope = {"torch": torch, "F": F}
    exec(setup, scope)
    run = eval(f"lambda: {statement}", scope)
    share = percent / 100 if os.environ.get("PLANTED_SIDE") == "candidate" else 0
    extra = round(share * 10)
    if percent % 10:  # such as 7.5: 43 runs for 40
        turns = cycle([range(round(40 * (1 + share)))])
    elif runs == 10:
        turns = cycle([range(10 + extra)])
    else:  # a call this short is timed in blocks of hundreds, of which every tenth does more
        turns = cycle([range(1 + extra), *[range(1)] * 9])

    def call() -> object:
        for _ in next(turns):
            result = run()
        return result

    return call
