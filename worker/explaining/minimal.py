"""One call of the blamed op as a workload of its own, and whether that shows the slowdown."""

import math
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.causes import Minimal
from torchtrend.model.comparisons import Comparison
from torchtrend.model.op_calls import OpCall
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


def as_workload(context: Context, call: OpCall, origin: Case) -> Case:
    """Return a workload that makes the call, in the environments of the case that it came from."""
    file = Path(tempfile.mkdtemp(dir=context.probe_script.parent), "minimal.py")
    setup = textwrap.indent("\n".join(call.setup), "    ")
    file.write_text(WORKLOAD.format(setup=setup, statement=call.statement), encoding="utf-8")
    return Case("minimal", source=str(file), packages=origin.packages, project=origin.project)


def verify(
    probes: Probes, results: Results, case: Case, comparison: Comparison
) -> tuple[Minimal, Rerun]:
    """Return the first of the calls that is slower by itself, and the run that showed it."""
    if comparison.losing_op is None:
        raise NotReproduced("no one op is to blame")
    reason = (
        f"no call of {comparison.losing_op.op} could be recorded. It must run uncompiled, within "
        "an op of torch's own, on dense tensors"
    )
    originals = [replace(side, calls=None) for side in results.measurements(case, comparison.pair)]
    for call in results.op_calls.get(comparison.key, []):
        workload = as_workload(probes.context, call, case)
        rerun = Rerun(probes, workload, originals, probes.context.options)
        alone = rerun.measure(TURN_SECONDS)
        if (time := alone.time) is None:
            error = (formatting.failure(alone) or "").removesuffix(".")
            reason = f"{call.op} did not run by itself. {error}"
        elif time.is_worse and time.ratio >= math.sqrt(comparison.ratio or 1):
            return Minimal(call, time.ratio, time.baseline, time.candidate), rerun
        else:
            ratio = formatting.interval(alone)
            reason = f"{call.op} by itself did not show the slowdown: its ratio was {ratio}"
    raise NotReproduced(reason)
