"""The change in a metric that each build is measured for alone, in trials."""

import math
from collections.abc import Sequence
from statistics import median

from torchtrend.model.changes import RULED_OUT_FLOORS, Change
from torchtrend.model.measurements import Measurement
from torchtrend.model.metrics import METRICS, Metric, Trial
from torchtrend.stats.verdicts import judge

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
IMPORTS_SHARE = 0.25  # in place of the usual share, where only imports have raised a peak


def change_in_trials(
    metric: Metric,
    before: Sequence[Trial],
    after: Sequence[Trial],
    strict_same: bool = False,
    floor: float | None = None,
) -> Change:
    floor = floor or min(_floor(metric, before), _floor(metric, after))
    change = _change(metric, before, after, strict_same, floor)
    if change.verdict == "unsure" and change.trials > 1:
        # The first trial may have met a cold disk or a busy moment, so try the rest without it.
        without_first = _change(metric, before[1:], after[1:], strict_same, floor)
        if without_first.verdict == "same" or without_first.screened:
            return without_first
    return change


def peak_floor(before: Measurement, after: Measurement) -> float:
    """Return the floor of peak memory, which is higher where only imports have grown.

    Imports are paid for once, and grow with each release.
    """
    definition, both = METRICS["peak_memory"], (before, after)
    peaks = [_value(side.trials["peak_memory"]) for side in both]
    imports = [sum(side.survey.import_bytes.values()) if side.survey else 0 for side in both]
    own = [peak - imported for peak, imported in zip(peaks, imports, strict=True)]
    floor = max(definition.floor, (definition.share or 0) * min(own))
    only_imports = any(imports) and max(own) - min(own) < floor
    return max(floor, IMPORTS_SHARE * min(peaks)) if only_imports else floor


def resolution_of(before: Sequence[Trial], after: Sequence[Trial]) -> float:
    """Return the smallest difference that one trial of each build can show."""
    return math.hypot(_error(before), _error(after))


def wants_trials(change: Change) -> bool:
    return change.verdict == "unsure" and not change.screened and change.trials < MAX_TRIALS


def level(metric: Metric, trials: Sequence[Trial]) -> float | None:
    """Return one build's figure for a trend, or None if its trials were too short to show any."""
    value = _value(trials)
    is_blind = not value and _error(trials) >= RULED_OUT_FLOORS * _floor(metric, trials)
    return None if is_blind else value


def _change(
    metric: Metric, before: Sequence[Trial], after: Sequence[Trial], strict_same: bool, floor: float
) -> Change:
    trials, old, new = min(len(before), len(after)), _value(before), _value(after)
    resolution = resolution_of(before, after)
    differences = sorted(b.value - a.value for a in before for b in after)
    aside, slack = SET_ASIDE.get(min(trials, MAX_TRIALS), 0), resolution / trials
    low, high = differences[aside] - slack, differences[-1 - aside] + slack
    to_show = floor * FLOORS_FOR_A_CHANGE[METRICS[metric].quantity][:trials][-1]
    to_rule_out = floor * (1 if strict_same else RULED_OUT_FLOORS)
    verdict = judge(new - old, max(low, -high), max(-low, high), floor, to_show, to_rule_out)
    is_blind = resolution >= RULED_OUT_FLOORS * floor and abs(new - old) < resolution
    # A trial that has too few calls to show the metric stays as short when it is repeated.
    screened = is_blind and (verdict == "unsure" or not (old or new))
    if screened:
        verdict, low, high = "unsure", new - old - resolution, new - old + resolution
    return Change(metric, old, new, verdict, low, high, floor, trials, screened)


def _value(trials: Sequence[Trial]) -> float:
    return median(trial.value for trial in trials)


def _error(trials: Sequence[Trial]) -> float:
    return median(trial.error for trial in trials)


def _floor(metric: Metric, trials: Sequence[Trial]) -> float:
    size = max(_value(trials), median(trial.scale for trial in trials))
    return max(METRICS[metric].floor, (METRICS[metric].share or 0) * size)
