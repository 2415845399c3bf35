"""Which build to measure next, and what the measured ones say. Builds are places in a row."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

from torchtrend.model.causes import Minimal
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import LOSES_TIME

Outcome = Literal["good", "bad", "skipped"]

# Shares of the whole change, for a speed in log ratios.
BAD_SHARE = 0.25  # a smaller step is not what the user is looking for
WHOLE_SHARE = 0.8  # one step that holds this much is the change
CONFIRMING_RUNS = 2  # of the real case: in the reproducer's first bad build, and in the one before


def followed(ends: Comparison, metric: Metric | None = None) -> Kind | None:
    """Return the harm to follow: that of the metric asked for, or else the most serious."""
    kinds: list[Kind] = ["broken"] if ends.newly_fails else []
    if ends.program and metric is None and "differs" in ends.harms:
        kinds.append("differs")
    kinds += [change.metric for change in ends.piling_up]
    if ends.is_slower:  # before a workload's results, which may have changed in another build
        kinds.append("slower")
    kinds += ends.harms
    return next((kind for kind in kinds if metric in (None, metric_of(kind))), None)


def outcome(step: Comparison | None, ends: Comparison, metric: Metric | None = None) -> Outcome:
    """Return whether a build, set against the good one, has what is wrong with the bad one."""
    if step is None or (kind := followed(ends, metric)) is None:
        return "skipped"
    if whole := ends.change_of(kind):
        part = step.change_of(kind)
        return _outcome_of_change(part, whole) if part else "skipped"
    if kind == "broken" and step.newly_fails:
        return "bad"
    if step.time is None or (kind == "differs" and step.outputs == "unchecked"):
        return "skipped"
    return "bad" if kind in step.harms else "good"


def reproducer_of(ends: Comparison, kind: Kind | None, between: int) -> Minimal | None:
    """Return the reproducer that can guide the search, if it shows the loss and saves runs."""
    minimal, is_time = ends.diagnosis.minimal, kind in LOSES_TIME
    if not (minimal and is_time) or ends.op or between <= CONFIRMING_RUNS:
        return None
    return None if ends.program and minimal.trigger == "threads" else minimal  # it would get one


def outcome_of_reproducer(step: Comparison | None, minimal: Minimal) -> Outcome:
    if step is None or step.time is None:
        return "skipped"
    whole = replace(
        step.time, baseline=minimal.baseline_seconds, candidate=minimal.candidate_seconds
    )
    return _outcome_of_change(step.time, whole)


def _outcome_of_change(part: Change, whole: Change) -> Outcome:
    bad_from, good_below = _share_of(whole, BAD_SHARE, part), _share_of(whole, 0.5, part)
    if part.verdict != "unsure":
        return "bad" if part.verdict == "worse" and part.added >= bad_from else "good"
    if part.trials > 1 and part.is_above(bad_from):
        return "bad"
    return "good" if part.is_below(good_below) else "skipped"


def _share_of(whole: Change, share: float, part: Change) -> float:
    """Return what `part` would add if it held that share of the whole change."""
    if METRICS[whole.metric].is_speed:
        return part.baseline * (math.pow(whole.ratio, share) - 1)
    return share * whole.added


def bracket(outcomes: Mapping[int, Outcome]) -> tuple[int, int]:
    """Return the last good place and the first bad one. Place 0 is good, and some place is bad."""
    bad = min(place for place in outcomes if outcomes[place] == "bad")
    good = (place for place in outcomes if outcomes[place] == "good" and place < bad)
    return max(good, default=0), bad


def next_place(outcomes: Mapping[int, Outcome], ready: Collection[int]) -> int | None:
    """Return the middle, or a place near it whose environment exists. Building takes minutes."""
    good, bad = bracket(outcomes)
    middle, near = (good + bad) / 2, (bad - good) / 4
    return min(
        (at for at in range(good + 1, bad) if at not in outcomes),
        key=lambda at: (not (at in ready and abs(at - middle) <= near), abs(at - middle)),
        default=None,
    )


def next_to_confirm(outcomes: Mapping[int, Outcome], hints: Mapping[int, Outcome]) -> int | None:
    """Return an end of the reproducer's answer that the case itself has yet to confirm."""
    good, bad = bracket(outcomes)
    ends = reversed(bracket(hints))
    return next((at for at in ends if good < at < bad and at not in outcomes), None)


def several_steps(
    last_good: Comparison | None, first_bad: Comparison, ends: Comparison, kind: Kind = "slower"
) -> bool:
    """True if a clear part of the change came before the step that was found, or after it."""
    whole, part = ends.change_of(kind), first_bad.change_of(kind)
    if not (whole and part):
        return False
    earlier = last_good.change_of(kind) if last_good else None
    earlier = earlier if earlier and earlier.verdict == "worse" else None
    if METRICS[whole.metric].is_speed:  # the runs' baselines differ, so only ratios compare
        more_follows = (part.ratio_high or math.inf) < (whole.ratio_low or 0)
        step = math.log(part.ratio / (earlier.ratio if earlier else 1))
        total = math.log(whole.ratio)
    else:
        more_follows = part.high is not None and whole.is_above(part.high)
        step, total = part.added - (earlier.added if earlier else 0), whole.added
    return (earlier is not None or more_follows) and step < WHOLE_SHARE * total
