"""Which part of a program lost the time, and the ops that added it there."""

from dataclasses import replace
from typing import Literal

from torchtrend.diagnosis import causes
from torchtrend.model.report import Comparison

Part = Literal["steps", "imports", "whole"]


def slower_part(comparison: Comparison) -> Part | None:
    """None where nothing is known to be slower."""
    step, imports, run = comparison.metric("step"), comparison.metric("import"), comparison.program
    if step and step.verdict == "worse":
        return "steps"
    if comparison.verdict != "slower" or run is None:
        return None
    half = ((comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)) / 2
    if step and (run.stopped or (step.low > 0 and step.added * run.steps >= half)):
        return "steps"
    return "imports" if imports and imports.low > 0 and imports.added >= half else "whole"


def explain(comparison: Comparison, profiles: causes.Profiles | None) -> Comparison:
    """`profiles` are of the slower part. Where that is the steps, the ops' times are a step's."""
    part, step = slower_part(comparison), comparison.metric("step")
    if part == "imports":
        return replace(comparison, cause="Most of the time is added by imports.")
    if part is None or profiles is None:
        return comparison
    if part == "whole" or step is None:
        return causes.explain(comparison, profiles)
    a_step = replace(comparison, baseline_seconds=step.baseline, candidate_seconds=step.candidate)
    found = causes.explain(a_step, profiles)
    cause = f"{found.cause[:-1]}, in a step." if found.cause and profiles.pairs else found.cause
    return replace(
        comparison,
        ops=found.ops,
        unexplained_seconds=found.unexplained_seconds,
        cause=cause,
        metrics=[replace(one, cause=cause) if one is step else one for one in comparison.metrics],
    )
