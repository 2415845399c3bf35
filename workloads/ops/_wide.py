"""The suite `ops-wide`. It is too large to list unasked, hence the underscore."""

from torchtrend import workload
from torchtrend.workloads.ops._grid import function, grid
from torchtrend.workloads.ops._rows import ROWS
from torchtrend.workloads.ops._unsupported import UNSUPPORTED

for name, lacking in UNSUPPORTED.items():
    row = ROWS[name]
    workload(
        name=f"wide_{name}",
        params=grid(row, lacking.split()),
        devices="cpu",
        suites="ops-wide",
        op=row.op,
        family=row.family,
    )(function(row.program))
