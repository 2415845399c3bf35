"""Writes workloads/ops/_unsupported.py, by trying each row of the op tables on this torch.

PYTHONPATH=.links PYTHON_WITH_TORCH scripts/find_unsupported.py
"""

import multiprocessing
import warnings
from pathlib import Path

import torch

from torchtrend.workloads.ops._grid import DTYPES, LAYOUTS, WHOLE_NUMBERS, function, shapes_of
from torchtrend.workloads.ops._rows import ROWS

TARGET = Path(__file__).parents[1] / "workloads/ops/_unsupported.py"
HEAD = f'''"""By row, the dtypes, shapes and layouts that `ops-wide` leaves out.

scripts/find_unsupported.py wrote this on torch {torch.__version__}. Run it after adding a row.
"""

# ruff: noqa: E501
'''


def result(name: str, **params: str) -> list[object]:
    """Empty where the case fails."""
    try:
        return [function(ROWS[name].program)("cpu", **params)()]
    except Exception:
        return []


def is_real(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def lacking(name: str) -> str:
    shapes = list(shapes_of(ROWS[name]))
    plain = {(d, s): result(name, dtype=d, shape=s) for d in DTYPES for s in shapes}
    shapes = [s for s in shapes if any(plain[d, s] for d in DTYPES)]
    dtypes = [d for d in DTYPES if all(plain[d, s] for s in shapes)]
    # An op that turns whole numbers into floats runs its float kernel, so one such dtype will do.
    promoted = [d for d in dtypes if d in WHOLE_NUMBERS and is_real(plain[d, shapes[0]][0])]
    dtypes = [d for d in dtypes if d not in promoted[1:]]
    words = [w for w in (*DTYPES, *shapes_of(ROWS[name])) if w not in (*dtypes, *shapes)]
    is_image = bool(result(name, dtype=dtypes[0], shape=shapes[0], layout="channels_last"))
    for layout in LAYOUTS:
        if layout == ("transposed" if is_image else "channels_last"):
            words.append(layout)
            continue
        failing = [
            d
            for d in dtypes
            if not all(result(name, dtype=d, shape=s, layout=layout) for s in shapes)
        ]
        words += [layout] if failing == dtypes else [f"{layout}/{dtype}" for dtype in failing]
    return " ".join(words)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool() as pool:
        found = dict(zip(ROWS, pool.map(lacking, ROWS, chunksize=4), strict=True))
    lines = "".join(f'    "{name}": "{words}",\n' for name, words in found.items())
    TARGET.write_text(f"{HEAD}UNSUPPORTED = {{\n{lines}}}\n")
