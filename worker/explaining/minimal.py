"""One call of the blamed op as a workload of its own, and whether that shows the slowdown."""

import math
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.causes import Minimal, OpCall
from torchtrend.model.report import Comparison
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.subjects.workloads.probes import Probes
from torchtrend.worker.subjects.workloads.subject import Rerun

WORKLOAD = """\
import torch
from torchtrend import workload

@workload()
def minimal(device):
{setup}
    return lambda: {statement}
"""
TURN_SECONDS = 0.01  # one op needs few blocks


class NotReproduced(Exception):
    """No call of one op shows the slowdown. The message is a clause that says why."""


@dataclass(frozen=True)
class Reproducer:
    minimal: Minimal
    case: Case
    results: Results
    comparison: Comparison


def as_workload(context: Context, call: OpCall, origin: Case) -> Case:
    """Return a workload that makes the call, in the environments of the case that it came from."""
    file = Path(tempfile.mkdtemp(dir=context.probe_script.parent), "minimal.py")
    setup = textwrap.indent("\n".join(call.setup), "    ")
    file.write_text(WORKLOAD.format(setup=setup, statement=call.statement), encoding="utf-8")
    return Case("minimal", source=str(file), packages=origin.packages, project=origin.project)


def verify(
    probes: Probes, results: Results, case: Case, comparison: Comparison, calls: Sequence[OpCall]
) -> Reproducer:
    """Return the first of the calls that is slower by itself."""
    if comparison.losing_op is None:
        raise NotReproduced("no one op is to blame")
    reason = (
        f"no call of {comparison.losing_op.op} could be recorded. It must run uncompiled, within "
        "an op of torch's own, on dense tensors"
    )
    for call in calls:
        workload = as_workload(probes.context, call, case)
        rerun = Rerun(probes, results, case, comparison, workload)
        alone = rerun.compare(TURN_SECONDS)
        if alone.ratio is None or not alone.baseline_seconds or not alone.candidate_seconds:
            sides = (rerun.results.measurement(workload, b) for b in reversed(comparison.key[1:]))
            errors = (f"In {side.build}: {side.failure.reason}" for side in sides if side.failure)
            reason = f"{call.op} did not run by itself. {next(errors, '').removesuffix('.')}"
        elif alone.is_slower and alone.ratio >= math.sqrt(comparison.ratio or 1):
            minimal = Minimal(call, alone.ratio, alone.baseline_seconds, alone.candidate_seconds)
            return Reproducer(minimal, workload, rerun.results, alone)
        else:
            ratio = formatting.interval(alone)
            reason = f"{call.op} by itself did not show the slowdown: its ratio was {ratio}"
    raise NotReproduced(reason)
