"""Changes between releases that are known to be real, and one op that did not change.

The random ops return nothing: a release may draw other numbers from the same seed.
"""

from __future__ import annotations

import os
from typing import Callable, ContextManager

import torch
import torch.nn.functional as F
from torch import distributed, nn

from torchtrend import workload
from torchtrend.workloads._inputs import integers, signed, uniform

Timed = Callable[[], object]


@workload(suites="known", op="exponential_", family="random")
def known_exponential(device: str) -> Timed:
    """exponential_ on a million floats: 10 times slower on CPU in 2.7.1 than in 2.6.0."""
    x = torch.empty(1_000_000, device=device)

    def draw() -> None:
        x.exponential_()

    return draw


@workload(suites="known", op="exp", family="pointwise")
def known_complex_exp(device: str) -> Timed:
    """exp of 500,000 complex64: 7 times slower on CPU in 2.7.1 than in 2.6.0."""
    x = torch.view_as_complex(signed((500_000, 2), device))
    return lambda: x.exp()


@workload(suites="known", op="unique", family="sorting")
def known_unique_few_values(device: str) -> Timed:
    """unique of 500,000 floats with 8 values: 5 times slower on CPU in 2.2.2 than in 2.1.2."""
    x = integers(8, (500_000,), device).float()
    return lambda: x.unique()


@workload(suites="known", op="init.trunc_normal_", family="random")
def known_trunc_normal(device: str) -> Timed:
    """trunc_normal_ on (1000, 1000): 4 times slower on CPU in 2.13.0 than in 2.11.0."""
    x = torch.empty(1000, 1000, device=device)

    def draw() -> None:
        nn.init.trunc_normal_(x, std=0.02, a=-0.06, b=0.06)

    return draw


@workload(suites=["known", "quick"], op="sinh", family="pointwise")
def known_sinh(device: str) -> Timed:
    """sinh of (512, 512): 7 times slower on CPU in 2.16.0 than in 2.13.0."""
    x = signed((512, 512), device)
    return lambda: x.sinh()


@workload(suites=["known", "quick"], op="index_add_", family="indexing")
def known_tiny_index_add(device: str) -> Timed:
    """Fifty index_add_ on (8, 32, 1): 2.4 times slower on CPU in 2.1.2 than in 2.0.1."""
    total, source = torch.zeros(8, 32, 1, device=device), signed((8, 32, 1), device)
    index = integers(8, (8,), device)

    def add() -> torch.Tensor:
        total.zero_()
        for _ in range(50):
            total.index_add_(0, index, source)
        return total

    return add


@workload(suites="known", op="exp2", family="pointwise")
def known_exp2(device: str) -> Timed:
    """exp2 of a million floats: 26 % slower on CPU in 2.8.0 than in 2.7.1."""
    x = signed((1_000_000,), device)
    return lambda: x.exp2()


@workload(suites="known", op="sort", family="sorting")
def known_integer_sort(device: str) -> Timed:
    """sort of 500,000 int64: 4 times faster on CPU in 2.1.2 than in 2.0.1."""
    x = integers(1_000_000, (500_000,), device)
    return lambda: x.sort().values


@workload(suites=["known", "quick"], op="linear", family="matmul")
def known_bfloat16_linear(device: str) -> Timed:
    """bfloat16 linear, one row by (2048, 2048): 3 times faster on CPU in 2.6.0 than in 2.5.1."""
    x, weight = signed((1, 2048), device, 1).bfloat16(), signed((2048, 2048), device).bfloat16()
    return lambda: F.linear(x, weight)


@workload(suites="known", op="log2", family="pointwise")
def known_log2(device: str) -> Timed:
    """log2 of (512, 512): the control, unchanged on CPU from 2.5.1 to 2.16.0."""
    x = uniform((512, 512), device)
    return lambda: x.log2()


@workload(suites="known", op="compile", family="compile")
def known_graph_break_leak(device: str) -> Timed:
    """A compiled function with a graph break: leaks megabytes a call in 2.6.0, not in 2.2.2."""
    if not hasattr(torch, "compiler"):
        raise NotImplementedError("torch.compiler needs torch 2.1")
    eagerly = torch.compiler.disable(lambda hidden, residual: hidden)

    @torch.compile(backend="eager")
    def layer(hidden: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        return torch.add(eagerly(hidden, residual), hidden)

    @torch.no_grad()
    def infer() -> torch.Tensor:
        hidden = residual = torch.ones(512, 512, device=device)
        for _ in range(2):
            hidden = layer(hidden, residual)
        return hidden

    return infer


@workload(suites="known", devices="cpu", op="Embedding", family="embedding")
def known_meta_init(device: str) -> Timed:
    """A layer on the meta device: the first takes seconds in 2.13.0, and 1 ms in 1.13.1."""

    def build() -> None:
        nn.Embedding(4096, 32, device="meta")

    return build


@workload(suites="known", devices="cpu", op="broadcast", family="distributed")
def known_broadcast_backward(device: str) -> Timed:
    """Backward after broadcasting the weights: ever slower in 2.13.0, and level in 2.0.1."""
    if not distributed.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        store = distributed.HashStore()  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    x, linear = signed((8, 32), device), nn.Linear(32, 8)

    def step() -> torch.Tensor:
        distributed.broadcast(linear.weight, 0)
        distributed.broadcast(linear.bias, 0)
        loss = torch.mean(linear(x))
        loss.backward()
        return loss

    return step


@workload(
    params={"kernel": [3, 5]}, suites="known", devices="cuda", op="conv3d", family="convolution"
)
def known_autocast_conv3d(device: str, kernel: int) -> Timed:
    """Conv3d under float16 autocast: reported 4 times slower in 2.9.0 than in 2.8.0."""
    x = signed((1, 16, 64, 64, 64), device)
    weight = signed((32, 16, kernel, kernel, kernel), device, 1) / 32

    def convolve() -> torch.Tensor:
        with torch.autocast(device, dtype=torch.float16):
            return F.conv3d(x, weight, padding=kernel // 2)

    return convolve


@workload(suites="known", devices="cuda", op="conv2d", family="convolution")
def known_large_kernel_conv2d(device: str) -> Timed:
    """conv2d with one 51 x 51 filter: reported 8 times slower in 2.5.1 than in 2.3.1."""
    x, weight = signed((75, 1, 572, 572), device), signed((1, 1, 51, 51), device, 1)
    return lambda: F.conv2d(x, weight)


@workload(suites="known", devices="cuda", op="topk", family="sorting")
def known_long_topk(device: str) -> Timed:
    """float16 topk of (128, 8,000,000): reported 1.5 times slower in 2.7.1 than in 2.4.1."""
    x = torch.randn(128, 8_000_000, device=device, dtype=torch.float16)
    return lambda: x.topk(1000).values


def math_backend() -> ContextManager[object]:
    """Select the math backend of attention. Newer releases deprecate the older ones' way."""
    if hasattr(getattr(nn, "attention", None), "sdpa_kernel"):
        return nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH)
    return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)


@workload(suites="known", devices="cuda", op="scaled_dot_product_attention", family="attention")
def known_math_attention(device: str) -> Timed:
    """float16 attention on the math backend, which computes in float32 from 2.5.0.

    The report of 4 times slower was under autocast, which keeps the matmuls in float16. Here they
    run in float32, so the ratio will be another. From 2.5.0 it needs over 20 GB on the card.
    """
    query, key, value = (signed((1, 50176, 256), device, stream).half() for stream in range(3))

    def attend() -> torch.Tensor:
        with math_backend():
            return F.scaled_dot_product_attention(query, key, value)

    return attend


@workload(suites="known", devices="cuda", op="linear", family="matmul")
def known_many_dims_linear(device: str) -> Timed:
    """Linear on many dimensions of 8: reported several times slower in 2.1.0 than in 2.0.1."""
    x, linear = signed((8,) * 8, device), nn.Linear(8, 8, device=device)
    return lambda: linear(x)
