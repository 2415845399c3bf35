"""One call of the blamed op as a workload of its own, and whether that shows the slowdown."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from torchtrend import formatting
from torchtrend.catalog.one_op import workload_source
from torchtrend.model.cases import Case
from torchtrend.model.causes import Minimal, Trigger
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.op_calls import OpCall
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.subjects.workloads.probes import Probes
from torchtrend.worker.subjects.workloads.subject import Rerun

TURN_SECONDS = 0.01  # one op needs few blocks
NOT_RECORDED = "no call of {} could be recorded. It must run uncompiled, within one of torch's ops"
ONE_THREAD = "torch.set_num_threads(1)"
LEFT_SHARE = 0.25  # of the loss, at most, remains without its trigger


class NotReproduced(Exception):
    """No call of one op shows the slowdown. The message is a clause that says why."""


@dataclass(frozen=True)
class _Run:
    call: OpCall
    rerun: Rerun
    time: Change | None
    shows: bool  # the slowdown

    def as_minimal(self) -> Minimal:
        assert self.time is not None
        return Minimal(self.call, self.time.ratio, self.time.baseline, self.time.candidate)


def as_workload(context: Context, call: OpCall, origin: Case) -> Case:
    """Return a workload that makes the call, in the environments of the case that it came from."""
    file = Path(tempfile.mkdtemp(dir=context.probe_script.parent), "minimal.py")
    file.write_text(workload_source(call, "minimal"), encoding="utf-8")
    return Case("minimal", source=str(file), packages=origin.packages, project=origin.project)


def verify(
    probes: Probes, results: Results, case: Case, comparison: Comparison
) -> tuple[Minimal, Rerun]:
    """Return the first of the calls that is slower by itself, and the run that showed it."""
    if comparison.losing_op is None:
        raise NotReproduced("no one op is to blame")
    if not (calls := results.op_calls.get(comparison.key)):
        raise NotReproduced(NOT_RECORDED.format(comparison.losing_op.op))
    originals = [replace(side, calls=None) for side in results.measurements(case, comparison.pair)]

    def run(call: OpCall) -> _Run:
        rerun = Rerun(
            probes, as_workload(probes.context, call, case), originals, probes.context.options
        )
        time = rerun.measure(TURN_SECONDS).time
        shows = bool(time and time.is_worse and time.ratio >= math.sqrt(comparison.ratio or 1))
        return _Run(call, rerun, time, shows)

    repeated = _until_one_shows(run(call) for call in calls if not call.new_shapes)
    varied = next((run(call) for call in calls if call.new_shapes), None)
    if varied and (minimal := _needing(varied, "shape", repeated[0])):
        return minimal, varied.rerun
    if not (slow := repeated[-1]).shows:
        raise NotReproduced(_why_not(repeated[0]))
    if probes.context.threads > 1 and probes.context.options.device_type == "cpu":
        one_thread = run(replace(slow.call, setup=[ONE_THREAD, *slow.call.setup]))
        if minimal := _needing(slow, "threads", one_thread):
            return minimal, slow.rerun
    return slow.as_minimal(), slow.rerun


def _until_one_shows(runs: Iterable[_Run]) -> list[_Run]:
    done = []
    for run in runs:
        done.append(run)
        if run.shows:
            break
    return done


def _needing(run: _Run, trigger: Trigger, without: _Run) -> Minimal | None:
    """Return the run's reproducer if it shows the loss, and most of that goes with the trigger."""
    if not (run.shows and run.time and without.time):
        return None
    if trigger == "shape":  # the two runs do about the same work
        left = run.time.added * LEFT_SHARE
    else:
        left = without.time.baseline * (run.time.ratio**LEFT_SHARE - 1)
    if not without.time.is_below(left):
        return None
    return replace(run.as_minimal(), trigger=trigger, ratio_without=without.time.ratio)


def _why_not(run: _Run) -> str:
    alone = run.rerun.comparison
    if run.time:
        ratio = formatting.interval(alone)
        return f"{run.call.op} by itself did not show the slowdown: its ratio was {ratio}"
    error = (formatting.failure(alone) or "").removesuffix(".")
    return f"{run.call.op} did not run by itself. {error}"
