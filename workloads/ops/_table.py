"""Declares the rows of an op table as workloads. docs/workloads.md describes the notation."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

from torchtrend import workload
from torchtrend.workloads.ops._program import Program, prepare

DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
)
LAYOUTS = ("transposed", "strided", "channels_last")


class Shapes:
    """The names of a table's dimensions, and their sizes on CPU and on CUDA in each shape."""

    def __init__(self, dims: str, **sizes: tuple[str, str]) -> None:
        self.dims = dims
        self.sizes = {name: {"cpu": cpu, "cuda": cuda} for name, (cpu, cuda) in sizes.items()}


class Row(NamedTuple):
    """A row that needs more than its call. Empty fields take their table's values."""

    call: str
    cases: str = ""
    inputs: str = ""
    result: str = ""  # returned in place of the call's value
    op: str = ""  # by default the first function that the call names
    tag: str = ""  # tells the rows of one op apart


class Declared(NamedTuple):
    """A declared row, with what `ops-wide` needs to make more cases of it."""

    program: Program
    shapes: Shapes
    op: str
    family: str


DECLARED: dict[str, Declared] = {}  # by the workload's name without its `op_`

MATRIX = Shapes(
    "m n",
    large=("256x256", "4096x4096"),
    medium=("64x128", "2048x2048"),
    skinny=("16384x3", "4194304x3"),
    tiny=("4x8", "4x8"),
)


def table(
    family: str, shapes: Shapes, *, inputs: str, cases: str, rows: list[str | Row], result: str = ""
) -> None:
    """Declare one workload for each row."""
    for given in rows:
        row = Row(given) if isinstance(given, str) else given
        op = row.op or _first_function(row.call)
        program = Program(shapes.dims, row.inputs or inputs, row.call, row.result or result)
        on_cpu, on_cuda = (_grid(row.cases or cases, shapes, device) for device in ("cpu", "cuda"))
        name = "_".join(filter(None, [op.replace(".", "_"), row.tag]))
        DECLARED.setdefault(name, Declared(program, shapes, op, family))
        workload(
            name=f"op_{name}",
            params=on_cpu,
            cuda_params=on_cuda,
            devices=["cpu", "cuda"] if on_cuda else ["cpu"],
            suites="ops",
            op=op,
            family=family,
        )(_function(program))


def _function(program: Program) -> Callable[..., Callable[[], object]]:
    def row(
        device: str, dtype: str, shape: str, layout: str = "contiguous", backward: bool = False
    ) -> Callable[[], object]:
        timed = prepare(program, device, dtype, shape, layout, backward)
        return lambda: timed()  # a literal lambda lets the cases be listed without a set-up

    row.__doc__ = f"{program.call}, where {program.inputs}".replace("\n", "; ")
    return row


def _first_function(call: str) -> str:
    found = re.match(r"(?:torch\.nn|torch|F|x)\.([\w.]+)\(", call)
    if found is None:
        raise ValueError(f"cannot tell which op {call!r} calls: write it as Row(..., op=NAME)")
    return found[1]


def _grid(cases: str, shapes: Shapes, device: str) -> list[dict[str, object]]:
    grid = []
    for case in cases.split(","):
        params: dict[str, object] = {"dtype": "float32", "shape": shapes.sizes["large"][device]}
        for word in case.split():
            if word in DTYPES:
                params["dtype"] = word
            elif word in shapes.sizes:
                params["shape"] = shapes.sizes[word][device]
            elif word in LAYOUTS:
                params["layout"] = word
            elif word == "backward":
                params["backward"] = True
            elif word != "cpu":
                known = ", ".join([*DTYPES, *shapes.sizes, *LAYOUTS, "backward", "cpu"])
                raise ValueError(f"unknown word {word!r} in the cases {cases!r}: use {known}")
        if device == "cpu" or "cpu" not in case.split():
            grid.append(params)
    return grid
