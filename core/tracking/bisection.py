"""Which build to measure next, and what the measured ones say. Builds are places in a row."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

from torchtrend.model.metrics import MetricChange, MetricOrTime
from torchtrend.model.regressions import Kind, metric_of
from torchtrend.model.report import Comparison

Outcome = Literal["good", "bad", "skipped"]

# Of the whole slowdown, in log ratios. A smaller step is not what the user is looking for.
BAD_SHARE = 0.25
WHOLE_SHARE = 0.8  # one step that holds this much is the slowdown


def followed(ends: Comparison, metric: MetricOrTime | None = None) -> Kind | None:
    """What is wrong with the bad build: the worst, of that metric or of any."""
    shown: list[tuple[Kind, bool]] = [
        ("broken", ends.newly_fails),
        *((one.metric, True) for one in ends.piling_up),
        ("slower", ends.is_slower),
        ("differs", ends.outputs == "differ"),
        *((one.metric, True) for one in ends.worse),
    ]
    return next((kind for kind, has in shown if has and metric in (None, metric_of(kind))), None)


def outcome(
    step: Comparison | None, ends: Comparison, metric: MetricOrTime | None = None
) -> Outcome:
    """Whether a build, set against the good one, has what is wrong with the bad one."""
    if step is None or (kind := followed(ends, metric)) is None:
        return "skipped"
    if whole := ends.metric(kind):
        return _in_a_metric(step.metric(kind), whole)
    if kind == "broken" and step.newly_fails:
        return "bad"
    if step.ratio is None:
        return "skipped"
    if kind == "broken":
        return "good"
    if kind == "differs":
        outcomes: dict[str, Outcome] = {"agree": "good", "differ": "bad"}
        return outcomes.get(step.outputs, "skipped")
    cut = (ends.ratio or 1) ** BAD_SHARE
    if step.verdict != "unsure":
        return "bad" if step.verdict == "slower" and step.ratio >= cut else "good"
    if (step.low or 0) > cut:
        return "bad"
    return "good" if (step.high or math.inf) < math.sqrt(ends.ratio or 1) else "skipped"


def _in_a_metric(step: MetricChange | None, whole: MetricChange) -> Outcome:
    if step is None:
        return "skipped"
    if step.verdict != "unsure":
        return (
            "bad" if step.verdict == "worse" and step.added >= BAD_SHARE * whole.added else "good"
        )
    if step.trials > 1 and step.low > BAD_SHARE * whole.added:
        return "bad"
    return "good" if step.high < whole.added / 2 else "skipped"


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


def several_steps(
    last_good: Comparison | None, first_bad: Comparison, ends: Comparison, kind: Kind = "slower"
) -> bool:
    """Whether a clear part of the change came before the step that was found, or after it."""
    if (whole := ends.metric(kind)) and (part := first_bad.metric(kind)):
        earlier = [
            one.added for one in (last_good.worse if last_good else ()) if one.metric == kind
        ]
        clear = bool(earlier) or part.high < whole.low
        return clear and part.added - sum(earlier) < WHOLE_SHARE * whole.added
    if kind != "slower" or not ends.is_slower or not (ends.ratio and first_bad.ratio):
        return False
    before = last_good.ratio if last_good and last_good.verdict == "slower" else None
    after = (first_bad.high or math.inf) < (ends.low or 0)
    step = math.log(first_bad.ratio / (before or 1))
    return bool(before or after) and step < WHOLE_SHARE * math.log(ends.ratio)
