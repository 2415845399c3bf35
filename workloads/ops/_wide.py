"""The suite `ops-wide`. It is large, so the underscore keeps it out of the usual listing."""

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
