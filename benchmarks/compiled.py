"""The kind of cause that is reported for real slowdowns of compiled code.

python -m benchmarks.compiled [CASE...]

The kinds are model-labelled, from torch's logs, generated code and source, without torchtrend.
"""

import sys
from itertools import groupby
from unittest.mock import patch

from benchmarks.harness import CASES, compare_here, share
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.model.causes import CompiledCodeCause
from torchtrend.worker.subjects.workloads.first_pass import FirstPass

KINDS = {
    "out_into_slice": ("2.1.2", "2.2.2", "breaks"),
    "joined_table_lookup": ("2.2.2", "2.3.1", "fusion"),
    "int8_concat": ("2.2.2", "2.3.1", "fallback"),
    "idle_blocks": ("2.3.1", "2.4.1", "guards"),
    "tiny_add": ("2.4.1", "2.5.1", "wrappers"),
    "row_baddbmm": ("2.5.1", "2.6.0", "fallback"),
    "retained_activation": ("2.6.0", "2.7.1", "breaks"),
    "inference_check": ("2.7.1", "2.8.0", "breaks"),
    "counted_calls": ("2.7.1", "2.8.0", "recompile_limit"),
    "tanh_edges": ("2.12.1", "2.13.0", "fusion"),
}


def main(*names: str) -> None:
    catalog, right, wrong = list_catalog([CASES / "compiled.py"], built_in=False), [], []
    for builds, group in groupby(names or KINDS, key=lambda name: KINDS[name][:2]):
        # Further trials of the first call take minutes, and have no bearing on the later calls.
        with patch.object(FirstPass, "_confirm_metrics"):
            report = compare_here(catalog, builds, list(group))
        for row in report.comparisons:
            kind = row.cause.what if isinstance(row.cause, CompiledCodeCause) else None
            right.append(kind == KINDS[row.case][2])
            wrong.append(not right[-1] and bool(kind or row.blamed_op))
            print(f"{row.case} {' → '.join(builds)}: {formatting.verdicts(row)}")
            print(f"  right: {right[-1]}. {formatting.cause(row)}", flush=True)
    print(f"The right kind: {share(right)}. Another cause: {share(wrong)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
