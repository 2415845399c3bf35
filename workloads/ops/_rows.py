"""Import every op table, which declares its rows."""

from torchtrend.workloads.ops import (  # noqa: F401
    convolutions,
    copies,
    fft,
    indexing,
    layers,
    linalg,
    losses,
    optimizers,
    pointwise,
    reductions,
    sampling,
    sorting,
    sparse,
)
from torchtrend.workloads.ops._table import DECLARED

ROWS = DECLARED
