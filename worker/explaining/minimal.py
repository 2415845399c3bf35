"""One call of the blamed op as a case of its own, and whether that shows the slowdown."""

import math
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.causes import Minimal, OpCall, OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.measuring import aside
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase
from torchtrend.worker.measuring.probes import Probes

WORKLOAD = """\
import torch
from torchtrend import workload

@workload()
def minimal(device):
{setup}
    return lambda: {statement}
"""
TURN_SECONDS = 0.01
NOT_RECORDED = (
    "no call of {} could be recorded. It must run uncompiled, within an op of torch's own, on "
    "dense tensors"
)

read_calls = TypeAdapter(list[OpCall]).validate_python


@dataclass(frozen=True)
class Verified:
    minimal: Minimal
    case: Case
    results: JobResults
    timed: Comparison


def wanted(op: OpChange) -> dict[str, str]:
    """What a probe or a program is told to record."""
    return {"op": op.op, "shapes": next(iter(op.shapes), "")}


def calls_in_a_workload(
    probes: Probes, results: JobResults, case: Case, build: str, op: OpChange
) -> list[OpCall]:
    loaded, calls = LoadedCase(probes, results, [case]), results.cycles[case.name].get(build, 1)
    with loaded.held_by([build]):
        reply = loaded.ask(case, build, "op_calls", calls=calls, calls_of=wanted(op))
    probes.retire([build])  # a failure leaves the dispatch mode on
    return read_calls(reply or [])


def as_case(bench: Bench, call: OpCall, like: Case) -> Case:
    """With the project and packages of the case that it is `like`, and so its environments."""
    file = Path(tempfile.mkdtemp(dir=bench.script.parent), "minimal.py")
    setup = textwrap.indent("\n".join(call.setup), "    ")
    file.write_text(WORKLOAD.format(setup=setup, statement=call.statement), encoding="utf-8")
    return Case("minimal", source=str(file), packages=like.packages, project=like.project)


def verify(
    probes: Probes, results: JobResults, case: Case, found: Comparison, calls: Sequence[OpCall]
) -> Verified | str:
    """The first call that is slower by itself, or else a clause that says why none will do."""
    why = NOT_RECORDED.format(found.ops[0].op)
    for call in calls:
        alone = as_case(probes.bench, call, case)
        surveys = {build: results.record(case, build).measurement.survey for build in found.pair}
        its = aside.results_of(alone, surveys, results.options)
        timed = aside.compare(probes, its, TURN_SECONDS)
        if timed.ratio is None or not timed.baseline_seconds or not timed.candidate_seconds:
            error = (timed.error or "").partition("\n")[0].removesuffix(".")
            why = f"{call.op} did not run by itself. {error}"
        elif timed.is_slower and timed.ratio >= math.sqrt(found.ratio or 1):
            times = timed.baseline_seconds, timed.candidate_seconds
            return Verified(Minimal(call, timed.ratio, *times), alone, its, timed)
        else:
            ratio = formatting.interval(timed)
            why = f"{call.op} by itself did not show the slowdown: its ratio was {ratio}"
    return why
