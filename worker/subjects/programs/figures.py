"""The figures of one run of a command: its time by part, its memory, and how both grow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torchtrend.model.metrics import Metric, Trial
from torchtrend.model.programs import Part
from torchtrend.stats import growth, programs
from torchtrend.stats.growth import Level
from torchtrend.worker.subjects.programs.outlines import memory_of
from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.run import Run

# If the sandbox takes 30 % of a run, a true slowdown of 7 % is measured as one of 5 %.
# Under a second it is only the cost of starting. In the steps, some of it is that of our reports.
BUSY_SUPERVISOR_SHARE, BUSY_IN_RUN_SECONDS, BUSY_IN_STEPS_SECONDS = 0.3, 1.0, 0.4


@dataclass(frozen=True)
class Steps:
    """The steps of a plain run, as one run shows them."""

    count: float
    seconds: float  # of one, after the warm-up
    start_up_seconds: float  # until the warm-up is over
    outside_seconds: float


def steps_of(run: Run, plan: Plan) -> Steps | None:
    """Return None if the run made no step after its warm-up."""
    if not (blocks := run.events["block"]):
        return None
    first, last = blocks[0], blocks[-1]
    start_up = first["at"] + sum(
        cut["seconds"] for cut in run.events["cut"] if cut["at"] <= first["at"]
    )
    count, timed = last["count"], last["count"] - first["count"]
    seconds = last["plain_at"] - first["plain_at"]
    accounts = [account for account in run.events["account"] if account["steps"]]
    if accounts and not plan.is_stopped:
        count, seconds = accounts[-1]["steps"], accounts[-1]["seconds"]
        timed = count - accounts[-1]["warm_up_steps"]
    elif timed:  # the steps after the last block count as the others do
        count = run.steps_made
        seconds, timed = seconds / timed * (count - first["count"]), count - first["count"]
    if timed <= 0 or seconds <= 0:
        return None
    return Steps(count, seconds / timed, start_up, max(0.0, run.plain_seconds - start_up - seconds))


def trials_of(run: Run, steps: Steps | None, plan: Plan) -> dict[Metric, Trial]:
    """Return the run's time by part, its peaks and its leaks."""
    blocks = run.events["block"]
    import_seconds = run.import_seconds(blocks[0]["at"] if steps else run.seconds)
    trials: dict[Metric, Trial] = {"import": Trial(import_seconds, 0.0)}
    events = run.events["peak"] + run.events["gate"]
    if peak := max([run.group.peak_bytes, *(event.get("bytes", 0) for event in events)]):
        trials["peak_memory"] = growth.peak_trial(peak, sampled=run.group.peak_is_sampled)
    if device_peak := max((event["device_bytes"] for event in events), default=0):
        trials["device_memory"] = growth.peak_trial(device_peak)
    if steps is None:
        return trials
    trials["step"] = Trial(steps.seconds, 0.0)
    trials["first_step"] = Trial(steps.start_up_seconds - import_seconds, 0.0)
    if not plan.is_stopped:
        trials["outside_steps"] = Trial(steps.outside_seconds, 0.0)
    readings = [block for block in blocks if "used_bytes" in block]
    trials["memory_growth"] = programs.leak(
        [memory_of(block, block["count"]) for block in readings]
    )
    if device_peak:
        on_device = [Level(block["count"], block["device_bytes"]) for block in readings]
        trials["device_growth"] = programs.steady_growth(on_device)
    return trials


def drifts(runs: Mapping[str, Run], steps: Mapping[str, Steps]) -> dict[str, Trial]:
    """Return each build's drift, from the blocks of steps that all have made."""
    times = {
        build: [
            Level(
                end["count"],
                (end["plain_at"] - start["plain_at"]) / (end["count"] - start["count"]),
            )
            for start, end in pairwise(run.events["block"])
        ]
        for build, run in runs.items()
    }
    return programs.drifts(times, {build: each.seconds for build, each in steps.items()})


def parts_of(run: Run) -> dict[str, Part]:
    by_process = {account["pid"]: account["parts"] for account in run.events["account"]}
    return {key: Part(*figures) for parts in by_process.values() for key, *figures in parts}


def imports_of(run: Run, steps: Steps | None) -> dict[str, Any]:
    """Return a survey's fields. Processes import at once, so memory adds up and time does not."""
    seconds, sizes = defaultdict[str, float](float), defaultdict[str, int](int)
    blocks = run.events["block"]
    for event in run.events["import"]:
        if not steps or event["at"] <= blocks[0]["at"]:
            seconds[event["name"]] = max(seconds[event["name"]], event["at"] - event["start"])
            sizes[event["name"]] += event["bytes"]
    return {"imports": dict(seconds), "import_bytes": dict(sizes)}


def wait_seconds(run: Run) -> float:
    """Return the time of a step for which its thread was off the processor."""
    first, last = run.events["block"][0], run.events["block"][-1]
    if first["cpu_seconds"] is None or last["cpu_seconds"] is None or first is last:
        return 0.0
    waited = last["at"] - first["at"] - (last["cpu_seconds"] - first["cpu_seconds"])
    return float(max(0.0, waited) / (last["count"] - first["count"]))


def rank_wait_seconds(run: Run) -> float:
    """Return the time by which a step of the slowest rank outlasts the leader's own."""
    first, last = run.events["block"][0], run.events["block"][-1]
    steps = last["count"] - first["count"]
    return float((last["rank_seconds"] - first["rank_seconds"]) / steps) if steps else 0.0


def was_throttled(run: Run) -> bool:
    """True if a card throttled during the steps, or during a run that has none."""
    return run.was_throttled(since=run.events["block"][0]["at"] if run.steps else 0.0)


def rank_doubt(run: Run) -> str | None:
    if run.lost_rank is None:
        return None
    return f"Rank {run.lost_rank} did not keep step with rank 0, so its steps were not timed."


def sandbox_doubt(run: Run) -> str | None:
    """Return why a run's time cannot clear a build, if much of it went into waiting for us."""
    in_run = _busy_doubt(run.seconds, run.group.supervisor_seconds, BUSY_IN_RUN_SECONDS)
    if in_run or not (readings := [b for b in run.events["block"] if "supervisor_seconds" in b]):
        return in_run
    seconds, busy = (
        readings[-1][name] - readings[0][name] for name in ("at", "supervisor_seconds")
    )
    return _busy_doubt(seconds, busy, BUSY_IN_STEPS_SECONDS)


def _busy_doubt(run_seconds: float, supervisor_seconds: float, min_seconds: float) -> str | None:
    if supervisor_seconds < max(min_seconds, BUSY_SUPERVISOR_SHARE * run_seconds):
        return None
    return (
        f"It makes so many calls on files that the sandbox worked for {supervisor_seconds:.1f} s "
        f"of {run_seconds:.1f} s, which can hide a slowdown. Measure it on fewer files, or in "
        "a copy that may be changed, with --unconfined."
    )
