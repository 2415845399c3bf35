"""Turns one row of an op table into a callable."""

from __future__ import annotations

import itertools
from typing import Any, Callable, NamedTuple

import torch
import torch.nn.functional as F

from torchtrend.workloads._inputs import integers, signed, uniform

OPERANDS = ("x", "y", "z")  # the inputs that backward differentiates
INTEGER_SCALE = 32  # an integer input is the real one times this, which still fits int8


class Program(NamedTuple):
    """Everything that decides what a row times, and therefore its revision."""

    dims: str
    inputs: str
    call: str
    result: str


class Inputs:
    """The factories for a row's inputs. Each tensor gets its own stream of values."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._streams = itertools.count()

    def between(self, low: float, high: float, *shape: int) -> torch.Tensor:
        def draw() -> torch.Tensor:
            return uniform(shape, self.device, next(self._streams)).mul_(high - low).add_(low)

        if self.dtype.is_complex:
            return torch.complex(draw(), draw()).to(self.dtype)
        if self.dtype.is_floating_point:
            return draw().to(self.dtype)
        if self.dtype == torch.bool:
            return self.mask(*shape)
        return draw().mul_(INTEGER_SCALE).to(self.dtype)

    def signed(self, *shape: int) -> torch.Tensor:
        return self.between(-2, 2, *shape)

    def positive(self, *shape: int) -> torch.Tensor:
        return self.between(0.5, 2, *shape)

    def unit(self, *shape: int) -> torch.Tensor:
        """Return values between 0 and 1 that round to neither, even in bfloat16."""
        return self.between(0.05, 0.95, *shape)

    def indices(self, below: int, *shape: int) -> torch.Tensor:
        return integers(below, shape, self.device, next(self._streams))

    def mask(self, *shape: int) -> torch.Tensor:
        return uniform(shape, self.device, next(self._streams)) < 0.5

    def permutation(self, count: int) -> torch.Tensor:
        return torch.arange(count, device=self.device) * 1_000_003 % count  # times a prime

    def definite(self, batch: int, size: int) -> torch.Tensor:
        """Return Hermitian matrices whose eigenvalues lie well apart, from about 0.5 to 1.5."""
        noise = self.between(-0.125 / size, 0.125 / size, batch, size, size)
        return noise + noise.mH + torch.diag(0.5 + torch.arange(size, device=self.device) / size)

    def sparse(self, rows: int, columns: int, per_row: int) -> torch.Tensor:
        """Return an uncoalesced COO matrix."""
        count = rows * per_row
        cells = torch.stack([self.indices(rows, count), self.indices(columns, count)])
        return torch.sparse_coo_tensor(cells, self.signed(count), (rows, columns))


def prepare(
    program: Program, device: str, dtype: str, shape: str, layout: str, backward: bool
) -> Callable[[], object]:
    """Make the inputs and compile the call. Backward is timed alone, on a graph that is kept."""
    inputs = Inputs(device, getattr(torch, dtype))
    scope: dict[str, Any] = {name: getattr(inputs, name) for name in dir(inputs) if name[0] != "_"}
    scope.update(zip(program.dims.split(), map(int, shape.split("x"))), torch=torch, F=F)
    exec(program.inputs, scope)
    if layout != "contiguous":
        scope["x"] = _laid_out(scope["x"], layout)
    body = (
        f"{program.call}; return {program.result}" if program.result else f"return {program.call}"
    )
    exec(f"def timed(): {body}", scope)
    timed: Callable[[], Any] = scope.pop("timed")  # in the scope it would keep the inputs alive
    if not backward:
        return timed
    operands = [scope[name].requires_grad_() for name in OPERANDS if name in scope]
    output = timed()
    gradient = signed(output.shape, device, stream=-1).to(output.dtype)
    return lambda: torch.autograd.grad(output, operands, gradient, retain_graph=True)


def _laid_out(x: torch.Tensor, layout: str) -> torch.Tensor:
    """Return the same values in another memory layout."""
    if layout == "transposed":
        return x.mT.contiguous().mT
    if layout == "strided":
        return x.new_empty(*x.shape, 2)[..., 0].copy_(x)
    return x.contiguous(
        memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    )
