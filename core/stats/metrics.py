"""From the trials of two builds to a verdict on each metric but time. See docs/metrics.md."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from torchtrend import formatting
from torchtrend.model.measurements import Measurement, Survey
from torchtrend.model.metrics import (
    IMPORTS_SHARE,
    METRICS,
    RULED_OUT_FLOORS,
    Metric,
    MetricChange,
    MetricVerdict,
    Trial,
)
from torchtrend.model.options import DEFAULT_THRESHOLD
from torchtrend.stats import programs

MAX_TRIALS = 8
# By the number of trials a build: how many of all differences between the two builds' trials lie
# beyond each end of Hodges and Lehmann's 95 % interval. Up to four trials it spans them all.
SET_ASIDE = {5: 2, 6: 5, 7: 8, 8: 13}
# By how many floors the interval must clear zero after one trial, two, and so on. Memory repeats
# itself, while a busy machine can make a time longer several times running.
FLOORS_FOR_A_CHANGE = {
    "bytes": (math.inf, 2.0, 1.0, 0.5),
    "seconds": (math.inf, math.inf, 2.0, 1.5, 1.0),
}


def changes(
    before: Measurement, after: Measurement, strict_same: bool, threshold: float = DEFAULT_THRESHOLD
) -> list[MetricChange]:
    def change(name: Metric) -> MetricChange | None:
        old, new = before.trials[name], after.trials[name]
        if METRICS[name].paired:
            return programs.compare_paired(name, old, new, threshold, strict_same)
        floor = _peak_floor(before, after) if name == "peak_memory" else None
        return compare_metric(name, old, new, strict_same, floor)

    found = [change(name) for name in METRICS if name in before.trials and name in after.trials]
    return [
        replace(one, cause=_cause(one, before.survey, after.survey))
        if one.verdict == "worse" and before.survey and after.survey
        else one
        for one in filter(None, found)
    ]


def _peak_floor(*both: Measurement) -> float:
    """Imports are paid once and grow with each release, so they alone must add a larger share."""
    metric = METRICS["peak_memory"]
    peaks = [_value(one.trials["peak_memory"]) for one in both]
    imports = [sum(one.survey.import_bytes.values()) if one.survey else 0 for one in both]
    own = [peak - imported for peak, imported in zip(peaks, imports, strict=True)]
    floor = max(metric.floor, metric.share * min(own))
    by_imports = any(imports) and max(own) - min(own) < floor
    return max(floor, IMPORTS_SHARE * min(peaks)) if by_imports else floor


def _cause(change: MetricChange, before: Survey, after: Survey) -> str | None:
    if change.metric == "peak_memory":
        return _imports(change, before.import_bytes, after.import_bytes)
    if change.metric == "import":
        return _slower_import(change, before.imports, after.imports)
    if change.metric != "first_call":
        return None
    graphs = f"It compiles {formatting.count(after.graphs, 'graph')}, against {before.graphs}."
    return _imports(change, before.imports, after.imports) or (graphs if after.graphs else None)


def _imports(
    change: MetricChange, before: Mapping[str, float], after: Mapping[str, float]
) -> str | None:
    """Where they hold most of the change."""
    now, then = sum(after.values()), sum(before.values())
    if now - then < change.added / 2:
        return None
    amounts = [formatting.amount(change.metric, one) for one in (now, then)]
    largest = max(after, key=after.__getitem__)
    return f"Imports take {amounts[0]}, against {amounts[1]}; the largest is {largest}."


def _slower_import(
    change: MetricChange, before: Mapping[str, float], after: Mapping[str, float]
) -> str | None:
    for name, now in after.items():
        if now - before.get(name, 0.0) >= change.added / 2:
            amounts = [formatting.amount("import", one) for one in (now, before.get(name, 0.0))]
            return f"Importing {name} takes {amounts[0]}, against {amounts[1]}."
    return None


def compare_metric(
    metric: Metric,
    before: Sequence[Trial],
    after: Sequence[Trial],
    strict_same: bool = False,
    floor: float | None = None,
) -> MetricChange:
    floor = floor or min(_floor(metric, before), _floor(metric, after))
    found = _compared(metric, before, after, strict_same, floor)
    if found.verdict == "unsure" and found.trials > 1:
        # The first trial is why there are more: it may have met a cold disk or a busy moment.
        again = _compared(metric, before[1:], after[1:], strict_same, floor)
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
    metric: Metric, before: Sequence[Trial], after: Sequence[Trial], strict_same: bool, floor: float
) -> MetricChange:
    trials, old, new = min(len(before), len(after)), _value(before), _value(after)
    resolution = math.hypot(_error(before), _error(after))
    differences = sorted(b.value - a.value for a in before for b in after)
    aside, slack = SET_ASIDE.get(min(trials, MAX_TRIALS), 0), resolution / trials
    low, high = differences[aside] - slack, differences[-1 - aside] + slack
    evident = floor * FLOORS_FOR_A_CHANGE[METRICS[metric].quantity][:trials][-1]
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
