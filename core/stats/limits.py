"""The change from which a program's metric decides: what a team would hold an upgrade for.

A verdict says that something has changed. A smaller change than the limit keeps its verdict and
is told, but it is no harm. A project can set each limit itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torchtrend.model.changes import Change
from torchtrend.model.measurements import Measurement
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.programs import Limit
from torchtrend.stats.growth import DRIFT_CALLS
from torchtrend.stats.trials import resolution_of

# Most releases move imports by a few tenths of a second and some tens of MiB. Nobody holds an
# upgrade of a training run for that.
ONE_TIME_SECONDS = 2.0
MEMORY_BYTES, MEMORY_SHARE = 256 * 2**20, 0.1
PEAKS: dict[Metric, Metric] = {"memory_growth": "peak_memory", "device_growth": "device_memory"}

Judge = Callable[[Metric, float], Change | None]  # judges a metric again, from another floor


def apply(
    changes: Mapping[Metric, Change],
    judge: Judge,
    chosen: Sequence[Limit],
    before: Measurement,
    after: Measurement,
    threshold: float,
) -> dict[Metric, Change]:
    """Return a program's changes with their limits. A limit below a floor lowers the floor."""
    run = after.program or before.program
    limits = _defaults(changes, before, after, threshold) if run and run.steps_of else {}
    own = {
        limit.metric: limit.amount or limit.share * _base(changes, limit.metric)
        for limit in chosen
        if limit.metric in changes
    }
    if run and "time" in limits:  # what a project allows a part must not come back as the whole
        limits["time"] += sum(max(0.0, run.time_added_by(changes[metric])) for metric in own)
    limited = dict(changes)
    for metric, limit in (limits | own).items():
        change, floor = changes[metric], min(limit, changes[metric].floor)
        if metric in own and METRICS[metric].is_speed:
            floor = limit  # it is that metric's threshold
        elif METRICS[metric].piles_up:
            resolution = resolution_of(before.trials[metric], after.trials[metric])
            least = resolution + (METRICS[metric].share or 0) * change.baseline
            floor = min(change.floor, max(limit, least))
        if floor and floor != change.floor:
            change = judge(metric, floor) or change
        limited[metric] = replace(change, limit=limit)
    if run and "time" in limited:  # it is not too small where it is the sum of slower parts
        worse = [c for c in limited.values() if c.is_worse and METRICS[c.metric].part_of_time]
        if worse and 2 * sum(run.time_added_by(c) for c in worse) >= limited["time"].added:
            limited["time"] = replace(limited["time"], limit=0.0)
    steps = run.plain_steps if run else None
    return {metric: _by_step(change, steps) for metric, change in limited.items()}


def _defaults(
    changes: Mapping[Metric, Change], before: Measurement, after: Measurement, threshold: float
) -> dict[Metric, float]:
    """Return the limits of a program that has steps."""
    run, time, step = after.program or before.program, changes.get("time"), changes.get("step")
    assert run
    steps = run.plain_steps
    whole_seconds = time.baseline * ((steps or run.steps) if run.stopped else 1) if time else 0.0
    one_time = max(ONE_TIME_SECONDS, threshold * whole_seconds)
    limits: dict[Metric, float] = {"import": one_time, "first_step": one_time}
    if not run.stopped:
        limits["time"] = one_time
    if outside := changes.get("outside_steps"):
        recurring = max(METRICS["outside_steps"].floor, threshold * whole_seconds)
        limits["outside_steps"] = recurring if _recurs(outside, before, after) else one_time
    for leak, peak in PEAKS.items():
        peak_bytes = changes[peak].baseline if peak in changes else 0.0
        limits[peak] = max(MEMORY_BYTES, MEMORY_SHARE * peak_bytes)
        if steps:
            limits[leak] = limits[peak] / steps
    if steps and step:  # from where it slows the mean step of a plain run by the threshold
        limits["drift"] = 2 * threshold * step.baseline * DRIFT_CALLS / steps
    return {metric: limit for metric, limit in limits.items() if metric in changes}


def _recurs(outside: Change, before: Measurement, after: Measurement) -> bool:
    """True if most of the time added lies in a loop, as an evaluation's does."""
    old, new = (side.survey.parts if side.survey else {} for side in (before, after))
    added = (part.seconds - (old[key].seconds if key in old else 0) for key, part in new.items())
    return max(added, default=0.0) >= outside.added / 2 > 0


def _base(changes: Mapping[Metric, Change], metric: Metric) -> float:
    """Return the figure of which a share is taken. Drift is a share of a step."""
    return changes["step" if metric == "drift" and "step" in changes else metric].baseline


def _by_step(change: Change, steps: int | None) -> Change:
    """Mark a leak or a drift as that of a step, and add what it comes to over so many steps."""
    if not METRICS[change.metric].piles_up:
        return change
    over_run = None
    if steps:
        over_run = change.added * (
            steps**2 / 2 / DRIFT_CALLS if change.metric == "drift" else steps
        )
    return replace(change, per_step=True, over_run=over_run)
