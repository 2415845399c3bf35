"""Giving each change for the worse its cause."""

from collections.abc import Mapping
from dataclasses import replace

from torchtrend.diagnosis import compiled, parts
from torchtrend.diagnosis.compiled import Compilations
from torchtrend.diagnosis.profiles import (
    Breakdown,
    Profiles,
    agree_on_an_op,
    blame,
    find_hidden_loss,
)
from torchtrend.model.causes import (
    Cause,
    CompiledCodeCause,
    ImportCause,
    OpCause,
    PartCause,
    UnknownCause,
    WaitCause,
)
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Survey
from torchtrend.model.metrics import Metric

# Profiles of whole runs cannot take turns, so they show only a change that is far above the noise.
SHOWN_SHARE = 0.25  # of the time outside imports
FIRST_METRICS: tuple[Metric, ...] = "first_call", "first_step"  # which hold the time to compile


def explain(
    comparison: Comparison,
    before: Survey | None,
    after: Survey | None,
    profiles: Profiles | None = None,
    compilations: Compilations | None = None,
) -> Comparison:
    """Return the comparison with its causes. `profiles` are those of `change_to_profile`."""
    causes = {
        change.metric: cause
        for change in comparison.changes.values()
        if change.has_worsened and before and after
        if (cause := _surveyed_cause(comparison, change, before, after))
    }
    for first in filter(None, map(comparison.changes.get, FIRST_METRICS)):
        is_open = first.has_worsened and first.metric not in causes
        if is_open and compilations and (compiling := compiled.compile_time(first, compilations)):
            causes[first.metric] = compiling
    if cause := _cause_outside_profiles(comparison):
        return replace(comparison, causes=causes | {"time": cause})
    change = change_to_profile(comparison, before, after)
    if change is None or profiles is None:
        return replace(comparison, causes=causes)
    breakdown = _break_down(comparison, change, profiles)
    cause = breakdown.cause
    if compilations:
        is_in_steps = change.metric == "step" and change.is_worse
        recompiles = compiled.compiling_in_steps(change, compilations) if is_in_steps else None
        cause = recompiles or compiled.lost_time(cause, compilations, profiles.pairs)
    if cause and (isinstance(cause, OpCause | CompiledCodeCause) or change.metric not in causes):
        causes[change.metric] = cause
    # The ops add up to the case's time, which for a program holds all of its steps.
    run, unexplained = comparison.program, breakdown.unexplained_seconds
    steps = run.steps_in_time if run and change.metric == "step" else 1
    diagnosis = replace(
        comparison.diagnosis,
        ops=[op.repeated(steps) for op in breakdown.ops],
        unexplained_seconds=unexplained and unexplained * steps,
    )
    return replace(comparison, causes=causes, diagnosis=diagnosis)


def change_to_profile(
    comparison: Comparison, before: Survey | None = None, after: Survey | None = None
) -> Change | None:
    """Return the change whose ops profiles can show: of a part of a program, or else of time."""
    if _cause_outside_profiles(comparison):
        return None
    step, outside = comparison.changes.get("step"), comparison.changes.get("outside_steps")
    change = comparison.time
    if outside and outside.is_worse and not (step and step.is_worse):
        change = outside
    elif step and (not comparison.is_slower or _steps_lost_the_time(comparison)):
        change = step
    if not (change and change.is_worse and before and after):
        return change
    cause = _surveyed_cause(comparison, change, before, after)
    is_told = isinstance(cause, WaitCause) or (
        isinstance(cause, PartCause) and parts.is_beyond_profiles(cause)
    )
    return None if is_told else change


def has_lost_time(comparison: Comparison) -> bool:
    """True if the case or a part after its start-up is slower, so that it gets a cause."""
    changes = comparison.changes.values()
    return any(c.is_worse for c in changes if c.metric in ("time", "step", "outside_steps"))


def _break_down(comparison: Comparison, change: Change, profiles: Profiles) -> Breakdown:
    if not has_lost_time(comparison):
        # One pair of processes is not enough to tell of a loss that the timing does not show.
        return find_hidden_loss(comparison, change, profiles.pairs if profiles.repeated else [])
    breakdown = blame(comparison, change, profiles)
    of_whole_runs = comparison.program and change.metric != "step"
    names_an_op = isinstance(breakdown.cause, OpCause)
    if of_whole_runs and names_an_op and not agree_on_an_op(profiles.pairs, on_device=False):
        return Breakdown(UnknownCause("profiles_disagree"))
    return breakdown


def _steps_lost_the_time(comparison: Comparison) -> bool:
    time, step, run = comparison.time, comparison.changes.get("step"), comparison.program
    if not (time and step and run):
        return False
    hold_most = step.is_above(0) and comparison.time_added_by(step) >= time.added / 2
    return step.is_worse or run.stopped or hold_most


def _cause_outside_profiles(comparison: Comparison) -> Cause | None:
    """Return the cause of a program's lost time where no profile could show it."""
    time, imports = comparison.time, comparison.changes.get("import")
    if not (time and imports and time.is_worse) or _steps_lost_the_time(comparison):
        return None
    if (outside := comparison.changes.get("outside_steps")) and outside.is_worse:
        return None
    if imports.is_above(0) and imports.added >= time.added / 2:
        return ImportCause(imports.baseline, imports.candidate)
    is_large = time.added - imports.added >= SHOWN_SHARE * (time.baseline - imports.baseline)
    return None if is_large else UnknownCause("too_small")


def _surveyed_cause(
    comparison: Comparison, change: Change, before: Survey, after: Survey
) -> Cause | None:
    """Return the cause that the two builds' own figures show, without a profile."""
    if change.metric == "step" and (wait := parts.wait_cause(change, before, after)):
        return wait
    if change.metric in ("step", "outside_steps"):
        return parts.part_cause(comparison, change, before, after)
    if change.metric == "peak_memory":
        return _all_imports(change, before.import_bytes, after.import_bytes)
    if change.metric == "import":
        return _slower_import(change, before.imports, after.imports)
    if change.metric == "first_call":
        return _all_imports(change, before.imports, after.imports)
    return None


def _all_imports(
    change: Change, before: Mapping[str, float], after: Mapping[str, float]
) -> ImportCause | None:
    """Return the imports as the cause if they hold at least half of the change."""
    old, new = sum(before.values()), sum(after.values())
    if new - old < change.added / 2:
        return None
    return ImportCause(old, new, largest=max(after, key=after.__getitem__))


def _slower_import(
    change: Change, before: Mapping[str, float], after: Mapping[str, float]
) -> ImportCause | None:
    for module, seconds in after.items():
        if seconds - before.get(module, 0.0) >= change.added / 2:
            return ImportCause(before.get(module, 0.0), seconds, module)
    return None
