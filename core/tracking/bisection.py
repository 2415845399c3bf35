"""Which build to measure next, and what the measured ones say. Builds are places in a row."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

from torchtrend.model.report import Comparison

Outcome = Literal["good", "bad", "skipped"]

# Of the whole slowdown, in log ratios. A smaller step is not what the user is looking for.
BAD_SHARE = 0.25
WHOLE_SHARE = 0.8  # one step that holds this much is the slowdown


def outcome(step: Comparison | None, ends: Comparison) -> Outcome:
    """Whether a build, set against the good one, has what is wrong with the bad one."""
    if step is None:
        return "skipped"
    if ends.newly_fails and step.newly_fails:
        return "bad"
    if step.ratio is None:
        return "skipped"
    if ends.newly_fails:
        return "good"
    if not ends.is_slower:
        outcomes: dict[str, Outcome] = {"agree": "good", "differ": "bad"}
        return outcomes.get(step.outputs, "skipped")
    cut = (ends.ratio or 1) ** BAD_SHARE
    if step.verdict != "unsure":
        return "bad" if step.verdict == "slower" and step.ratio >= cut else "good"
    if (step.low or 0) > cut:
        return "bad"
    return "good" if (step.high or math.inf) < math.sqrt(ends.ratio or 1) else "skipped"


def bracket(outcomes: Mapping[int, Outcome]) -> tuple[int, int]:
    """The last good place and the first bad one. Place 0 is good, and some place is bad."""
    bad = min(at for at, found in outcomes.items() if found == "bad")
    return max(
        (at for at, found in outcomes.items() if found == "good" and at < bad), default=0
    ), bad


def next_place(outcomes: Mapping[int, Outcome], ready: Collection[int]) -> int | None:
    """The middle, or a place near it whose environment exists: building one takes minutes."""
    good, bad = bracket(outcomes)
    middle, near = (good + bad) / 2, (bad - good) / 4
    return min(
        (at for at in range(good + 1, bad) if at not in outcomes),
        key=lambda at: (not (at in ready and abs(at - middle) <= near), abs(at - middle)),
        default=None,
    )


def several_steps(last_good: Comparison | None, first_bad: Comparison, ends: Comparison) -> bool:
    """Whether a clear part of the slowdown came before the step that was found, or after it."""
    if not ends.is_slower or not (ends.ratio and first_bad.ratio):
        return False
    before = last_good.ratio if last_good and last_good.verdict == "slower" else None
    after = (first_bad.high or math.inf) < (ends.low or 0)
    step = math.log(first_bad.ratio / (before or 1))
    return bool(before or after) and step < WHOLE_SHARE * math.log(ends.ratio)
