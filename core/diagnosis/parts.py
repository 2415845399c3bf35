"""The causes of a program's lost time that its own figures show: a wait, a loop or a branch."""

from dataclasses import replace

from torchtrend.model.causes import PartCause, WaitCause
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Survey
from torchtrend.model.programs import Part

# A part holds a change if it adds so much of it. One that adds far more belongs to another change.
MIN_SHARE, MAX_SHARE = 0.5, 1.5
PART_KINDS_BEST_FIRST = ("branch", "loop", "epochs")
SAME_COUNT_SHARE = 0.05


def wait_cause(step: Change, before: Survey, after: Survey) -> WaitCause | None:
    """Return the wait that holds most of the time added to a step, if its place was seen."""
    added = after.wait_seconds - before.wait_seconds
    if step.added <= 0 or added < MIN_SHARE * step.added or not after.waits:
        return None
    shares = {(wait.on, wait.source): wait.share * step.baseline for wait in before.waits}
    seconds = {
        wait: wait.share * step.candidate - shares.get((wait.on, wait.source), 0.0)
        for wait in after.waits
    }
    wait = max(seconds, key=seconds.__getitem__)
    # A thread is off the processor also while others have it, and that is no wait.
    if seconds[wait] < MIN_SHARE * MIN_SHARE * added:
        return None
    return WaitCause(wait, before.wait_seconds, min(after.wait_seconds, step.candidate))


def losing_part(
    comparison: Comparison, change: Change, before: Survey, after: Survey
) -> str | None:
    """Return the key of the part that holds a change in the steps, or outside them."""
    run = comparison.program
    lost = change.added * (run.steps_in_time if run and change.metric == "step" else 1)
    added = {
        key: part.seconds - _before(before, key, part).seconds for key, part in after.parts.items()
    }
    holders = [key for key in added if 0 < MIN_SHARE * lost <= added[key] <= MAX_SHARE * lost]
    if change.metric == "step":
        holders = [key for key in holders if after.parts[key].kind != "epochs"]

    def order(key: str) -> tuple[bool, int, float]:
        part = after.parts[key]
        has_no_profile = is_beyond_profiles(PartCause(_before(before, key, part), part))
        rank = PART_KINDS_BEST_FIRST.index(part.kind)
        return change.metric == "step" or has_no_profile, rank, -added[key]

    return min(holders, key=order, default=None)


def part_cause(
    comparison: Comparison, change: Change, before: Survey, after: Survey
) -> PartCause | None:
    key = losing_part(comparison, change, before, after)
    return PartCause(_before(before, key, after.parts[key]), after.parts[key]) if key else None


def is_beyond_profiles(cause: PartCause) -> bool:
    """True unless the part is a loop whose passes got slower, which a profile of some can show."""
    has_more_passes = cause.candidate.count > (1 + SAME_COUNT_SHARE) * cause.baseline.count
    return has_more_passes or cause.candidate.kind != "loop"


def _before(before: Survey, key: str, part: Part) -> Part:
    return before.parts.get(key) or replace(part, seconds=0.0, count=0)
