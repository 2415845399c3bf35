"""The figures of one run of a command, beside its time."""

from collections import defaultdict
from typing import Any

from torchtrend.model.metrics import Metric, Trial
from torchtrend.stats import growth, programs
from torchtrend.worker.subjects.programs.run import Run

# If the sandbox takes 30 % of a run, a true slowdown of 7 % is measured as one of 5 %.
# Under a second it is only the cost of starting, which every program has.
BUSY_SUPERVISOR_SHARE, BUSY_SUPERVISOR_SECONDS = 0.3, 1.0


def trials_of(run: Run) -> dict[Metric, Trial]:
    """Return its peaks, and its time to the end of the first step as imports and the rest."""
    startup_seconds = run.turn_ends[0] if run.turn_ends else run.seconds
    spans = ((event["start"], event["at"]) for event in run.events["import"])
    import_seconds = programs.covered(spans, startup_seconds)
    trials: dict[Metric, Trial] = {
        "import": Trial(import_seconds, 0.0),
        "first_step": Trial(startup_seconds - import_seconds, 0.0),
    }
    events = run.events["peak"] + run.events["gate"]
    if peak := max([run.group.peak_bytes, *(event.get("bytes", 0) for event in events)]):
        trials["peak_memory"] = growth.peak_trial(peak, sampled=run.group.peak_is_sampled)
    if device_peak := max((event["device_bytes"] for event in events), default=0):
        trials["device_memory"] = growth.peak_trial(device_peak)
    return trials


def imports_of(run: Run) -> dict[str, Any]:
    """Return a survey's fields. Processes import at once, so memory adds up and time does not."""
    seconds, sizes = defaultdict[str, float](float), defaultdict[str, int](int)
    for event in run.events["import"]:
        if not run.turn_ends or event["at"] <= run.turn_ends[0]:
            seconds[event["name"]] = max(seconds[event["name"]], event["at"] - event["start"])
            sizes[event["name"]] += event["bytes"]
    return {"imports": dict(seconds), "import_bytes": dict(sizes)}


def sandbox_doubt(run_seconds: float, supervisor_seconds: float) -> str | None:
    """Return why a run's time cannot clear a build, if much of it went into waiting for us."""
    if supervisor_seconds < max(BUSY_SUPERVISOR_SECONDS, BUSY_SUPERVISOR_SHARE * run_seconds):
        return None
    return (
        f"It makes so many calls on files that the sandbox worked for {supervisor_seconds:.1f} s "
        f"of its {run_seconds:.1f} s, which can hide a slowdown. Measure it on fewer files, or in "
        "a copy that may be changed, with --unconfined."
    )
