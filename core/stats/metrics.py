"""From the trials of two builds to a verdict on each metric but time. See docs/metrics.md."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from torchtrend import formatting
from torchtrend.model.measurements import Measurement, Survey
from torchtrend.model.metrics import (
    METRICS,
    RULED_OUT_FLOORS,
    Metric,
    MetricChange,
    MetricVerdict,
    Trial,
)

MAX_TRIALS = 8
# By the number of trials a build: how many of all differences between the two builds' trials lie
# beyond each end of Hodges and Lehmann's 95 % interval. Up to four trials it spans them all.
SET_ASIDE = {5: 2, 6: 5, 7: 8, 8: 13}
# By how many floors the interval must clear zero, by the number of trials. Memory repeats itself,
# while a busy machine can make a time longer twice running.
FLOORS_FOR_A_CHANGE = {
    "bytes": {1: math.inf, 2: 2.0, 3: 1.0},
    "seconds": {1: math.inf, 2: math.inf, 3: 2.0, 4: 1.0},
}
USUAL_FLOORS = 0.5


def changes(before: Measurement, after: Measurement, strict_same: bool) -> list[MetricChange]:
    found = [
        compare_metric(name, before.trials[name], after.trials[name], strict_same)
        for name in METRICS
        if name in before.trials and name in after.trials
    ]
    return [
        replace(one, cause=_first_call_cause(one, before.survey, after.survey))
        if (one.metric, one.verdict) == ("first_call", "worse") and before.survey and after.survey
        else one
        for one in found
    ]


def _first_call_cause(change: MetricChange, before: Survey, after: Survey) -> str | None:
    imports = sum(after.imports.values()) - sum(before.imports.values())
    if imports >= change.added / 2:
        name = max(
            after.imports, key=lambda name: after.imports[name] - before.imports.get(name, 0)
        )
        now, then = map(formatting.duration, (after.imports[name], before.imports.get(name)))
        return f"The first call spends {now} on importing {name}, against {then or 'none'}."
    if after.graphs:
        graphs = formatting.count(after.graphs, "graph")
        return f"The first call compiles {graphs}, against {before.graphs}."
    return None


def compare_metric(
    metric: Metric, before: Sequence[Trial], after: Sequence[Trial], strict_same: bool = False
) -> MetricChange:
    found = _compared(metric, before, after, strict_same)
    if found.verdict == "unsure" and found.trials > 1:
        # The first trial is why there are more: it may have met a cold disk or a busy moment.
        again = _compared(metric, before[1:], after[1:], strict_same)
        if again.verdict == "same" or again.screened:
            return again
    return found


def wants_trials(change: MetricChange) -> bool:
    return change.verdict == "unsure" and not change.screened and change.trials < MAX_TRIALS


def mirrored(change: MetricChange) -> MetricChange:
    opposite: dict[MetricVerdict, MetricVerdict] = {"worse": "better", "better": "worse"}
    return replace(
        change,
        baseline=change.candidate,
        candidate=change.baseline,
        verdict=opposite.get(change.verdict, change.verdict),
        low=-change.high,
        high=-change.low,
        cause=None,
    )


def level(metric: Metric, trials: Sequence[Trial]) -> float | None:
    """One build's figure for a trend. None where it shows nothing, and could not have."""
    value = _value(trials)
    blind = not value and _error(trials) >= RULED_OUT_FLOORS * _floor(metric, trials)
    return None if blind else value


def _compared(
    metric: Metric, before: Sequence[Trial], after: Sequence[Trial], strict_same: bool
) -> MetricChange:
    trials, old, new = min(len(before), len(after)), _value(before), _value(after)
    floor = min(_floor(metric, before), _floor(metric, after))
    resolution = math.hypot(_error(before), _error(after))
    differences = sorted(b.value - a.value for a in before for b in after)
    aside, slack = SET_ASIDE.get(min(trials, MAX_TRIALS), 0), resolution / trials
    low, high = differences[aside] - slack, differences[-1 - aside] + slack
    evident = floor * FLOORS_FOR_A_CHANGE[METRICS[metric].quantity].get(trials, USUAL_FLOORS)
    margin = floor * (1 if strict_same else RULED_OUT_FLOORS)
    verdict: MetricVerdict = "unsure"
    if abs(new - old) >= floor and max(low, -high) > evident:
        verdict = "worse" if new > old else "better"
    elif abs(new - old) < floor and max(-low, high) < margin:
        verdict = "same"
    blind = resolution >= RULED_OUT_FLOORS * floor and abs(new - old) < resolution
    # With nothing to see in either build, more trials would not make their calls any more.
    screened = blind and (verdict == "unsure" or not (old or new))
    if screened:
        verdict, low, high = "unsure", new - old - resolution, new - old + resolution
    unit = METRICS[metric].unit
    return MetricChange(metric, unit, old, new, verdict, low, high, floor, trials, screened)


def _value(trials: Sequence[Trial]) -> float:
    return median(one.value for one in trials)


def _error(trials: Sequence[Trial]) -> float:
    return median(one.error for one in trials)


def _floor(metric: Metric, trials: Sequence[Trial]) -> float:
    size = max(_value(trials), median(one.scale for one in trials))
    return max(METRICS[metric].floor, METRICS[metric].share * size)
