"""Expand a row into the cases of `ops-wide`, which cover each pair of dtype, shape and layout."""

from __future__ import annotations

import re
from typing import Callable, Collection, Sequence

from torchtrend.workloads.ops._program import Program, prepare
from torchtrend.workloads.ops._table import Declared

WHOLE_NUMBERS = ("int64", "int32", "int16", "uint8", "bool")
DTYPES = ("float32", "float64", "float16", "bfloat16", "complex64", *WHOLE_NUMBERS)
LAYOUTS = ("transposed", "strided", "channels_last", "broadcast")
# By family, what runs but has no defined result: a singular matrix, or integer weights.
MEANINGLESS = {"linalg": (*WHOLE_NUMBERS, "broadcast"), "optimizer": WHOLE_NUMBERS}

# By a table's large shape. A matrix is square, tall with a tiny or a short last dimension, wide,
# and tiny. So a reduction over either dimension meets both a tiny and a long one.
MATRICES = ("128x128", "8192x3", "1024x16", "3x8192", "4x8")
SHAPES = {
    "256x256": MATRICES,
    "32x512": ("32x128", "1024x4", "1x8192", "2x8"),  # sorting
    "64x512": ("32x256", "2048x4", "1x8192", "16x509", "2x8"),  # fft
    "96x128x96": ("48x48x48", "1x256x256", "256x256x1", "2048x3x8", "3x2048x3", "4x8x4"),  # m k n
    "2x16x24": ("1x8x16", "1x2x48", "1x32x8", "8x2x8"),  # images: batch, channels, side
    "4x32x16": ("2x16x16", "1x4x64", "64x32x2", "2x4x2"),
    "2x16x512": ("2x8x256", "1x2x4096", "1x64x16", "1x4x16"),  # signals
    "1x8x12": ("1x4x8", "1x2x12", "1x8x6"),  # volumes
    "1x64": ("1x32", "64x4", "1x4"),  # batches of square matrices
}


def shapes_of(row: Declared) -> Sequence[str]:
    """Return the row's shapes. A table that `SHAPES` lacks has odd shapes of its own."""
    own = [sizes["cpu"] for sizes in row.shapes.sizes.values()]
    return SHAPES.get(row.shapes.sizes["large"]["cpu"], own)


def grid(row: Declared, lacking: Collection[str]) -> list[dict[str, object]]:
    """Return the parameters of the row's cases, without those in `lacking`.

    Each dtype gets each shape in the contiguous layout, since another could hide its fast path.
    `lacking` holds dtypes, shapes and layouts, and pairs such as `channels_last/int16`.
    """
    lacking = {*lacking, *MEANINGLESS.get(row.family, ())}
    dtypes, shapes = ([w for w in words if w not in lacking] for words in (DTYPES, shapes_of(row)))
    cases: list[dict[str, object]] = [{"dtype": d, "shape": s} for d in dtypes for s in shapes]
    for shift, layout in enumerate(name for name in LAYOUTS if name not in lacking):
        its = [dtype for dtype in dtypes if f"{layout}/{dtype}" not in lacking]
        for at in range(max(len(its), len(shapes))):
            dtype, shape = its[at % len(its)], shapes[(at + shift) % len(shapes)]
            cases.append({"dtype": dtype, "shape": shape, "layout": layout})
    return cases


def function(program: Program) -> Callable[..., Callable[[], object]]:
    def row(
        device: str, dtype: str, shape: str, layout: str = "contiguous"
    ) -> Callable[[], object]:
        timed = prepare(_with_layout(program, layout), device, dtype, shape, _of_x(layout), False)
        return lambda: timed()  # a literal lambda lets the cases be listed without a set-up

    row.__doc__ = f"{program.call}, where {program.inputs}".replace("\n", "; ")
    return row


def _with_layout(program: Program, layout: str) -> Program:
    """Apply the `broadcast` layout: to the second operand, or else the only one."""
    name = "y" if re.search(r"\by\b", program.inputs) else "x"
    broadcast = f"\n{name} = {name}[..., :1].contiguous().expand_as({name})"
    return program._replace(inputs=program.inputs + broadcast * (layout == "broadcast"))


def _of_x(layout: str) -> str:
    return "contiguous" if layout == "broadcast" else layout
