"""Which part of a program lost the time, and the ops that added it there."""

from dataclasses import replace
from typing import Literal

from torchtrend.diagnosis import causes
from torchtrend.model.causes import OpChange
from torchtrend.model.report import Comparison

Part = Literal["steps", "imports", "whole", "unknown"]

# Profiles of whole runs cannot take turns, so they show only a change that is far above the noise.
SHOWN_SHARE = 0.25  # of the time outside imports
CAUSES = {
    "imports": "Most of the time is added by imports.",
    "unknown": "No cause is known: neither its steps nor its imports hold most of the change, "
    "and the rest is too small to show in a profile.",
}
NO_CLEAR_OP = "No cause is known: the profiles of whole runs do not agree on an op."


def slower_part(comparison: Comparison) -> Part | None:
    """None where nothing is known to be slower."""
    step, imports, run = comparison.metric("step"), comparison.metric("import"), comparison.program
    if step and step.verdict == "worse":
        return "steps"
    if not comparison.is_slower or run is None:
        return None
    if not comparison.metrics:  # a test, whose builds take turns at their profiles too
        return "whole"
    half = ((comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)) / 2
    if step and (run.stopped or (step.low > 0 and step.added * run.steps >= half)):
        return "steps"
    if imports and imports.low > 0 and imports.added >= half:
        return "imports"
    before, added = (imports.baseline, imports.added) if imports else (0.0, 0.0)
    large = 2 * half - added >= SHOWN_SHARE * ((comparison.baseline_seconds or 0) - before)
    return "whole" if large else "unknown"


def of_a_step(comparison: Comparison) -> Comparison:
    """With the times of one step, where it has steps."""
    if (step := comparison.metric("step")) is None:
        return comparison
    return replace(comparison, baseline_seconds=step.baseline, candidate_seconds=step.candidate)


def explain(comparison: Comparison, profiles: causes.Profiles | None) -> Comparison:
    """`profiles` are of the slower part. Where that is the steps, the cause speaks of one step."""
    part, step = slower_part(comparison), comparison.metric("step")
    if part in CAUSES:
        return replace(comparison, cause=CAUSES[part])
    if profiles is None:
        return comparison
    if part is not None and (part == "whole" or step is None):
        found = causes.explain(comparison, profiles)
        doubtful = found.blamed_op and not causes.settled(profiles.pairs, False)
        return replace(comparison, cause=NO_CLEAR_OP) if doubtful else found
    found = (causes.explain if part else causes.with_hidden_loss)(of_a_step(comparison), profiles)
    cause, hidden_loss = (
        f"{said} Those are the times of one step." if said and step and profiles.pairs else said
        for said in (found.cause, found.hidden_loss)
    )
    run = comparison.program
    steps = run.steps if run and step and not run.stopped else 1  # in the time of the case
    return replace(
        comparison,
        ops=[_times(op, steps) for op in found.ops],
        unexplained_seconds=found.unexplained_seconds and found.unexplained_seconds * steps,
        cause=cause,
        hidden_loss=hidden_loss,
        metrics=[
            replace(one, cause=cause) if one is step and part else one for one in comparison.metrics
        ],
    )


def _times(op: OpChange, steps: int) -> OpChange:
    return replace(
        op,
        baseline_seconds=op.baseline_seconds * steps,
        candidate_seconds=op.candidate_seconds * steps,
        baseline_calls=op.baseline_calls * steps,
        candidate_calls=op.candidate_calls * steps,
    )
