"""The change in a metric that builds take turns at, so that each round gives one ratio."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from torchtrend.model.changes import Change
from torchtrend.model.metrics import METRICS, Metric, Trial
from torchtrend.stats.estimates import Estimate, estimate, ratio_bounds
from torchtrend.stats.verdicts import judge_rounds, passes_screen, why_unsure


def change_in_rounds(
    metric: Metric,
    log_ratio: Estimate,
    middle: float,
    threshold: float,
    strict_same: bool,
    floor: float | None = None,
) -> Change:
    """Return the change around `middle`, which is the geometric mean of the two builds' figures.

    The paired ratio is more exact than either figure, so the two figures are made to give it.
    A `floor` takes the place of the metric's own, and of the threshold.
    """
    definition = METRICS[metric]
    old, new = middle * math.exp(-log_ratio.centre / 2), middle * math.exp(log_ratio.centre / 2)
    if definition.share is None:
        floor, threshold = (floor, floor / old) if floor else (threshold * old, threshold)
    else:
        floor = floor or max(
            definition.floor, definition.share * (min(old, new) - definition.floor)
        )
        threshold = floor / min(old, new)
    verdict = judge_rounds(log_ratio, threshold, strict_same)
    low, high = ratio_bounds(log_ratio.centre, log_ratio.radius)
    explained = verdict == "unsure" and definition.is_speed
    return Change(
        metric=metric,
        baseline=max(0.0, old - definition.floor),
        candidate=max(0.0, new - definition.floor),
        verdict=verdict,
        low=None if low is None else old * (low - 1),
        high=None if high is None else old * (high - 1),
        floor=floor,
        trials=log_ratio.rounds,
        unsettled=why_unsure(log_ratio, threshold, strict_same) if explained else None,
    )


def change_in_paired_trials(
    metric: Metric,
    before: Sequence[Trial],
    after: Sequence[Trial],
    threshold: float,
    strict_same: bool,
    floor: float | None = None,
) -> Change:
    """Return the change in trials that stand at one index for each round."""
    # With the metric's floor added, two figures near zero do not make a wild ratio.
    offset = METRICS[metric].floor
    pairs = [(a.value + offset, b.value + offset) for a, b in zip(before, after, strict=False)]
    log_ratios = [math.log(new / old) for old, new in pairs]
    middle = median(math.sqrt(old * new) for old, new in pairs)
    return change_in_rounds(metric, estimate(log_ratios), middle, threshold, strict_same, floor)


def screened(change: Change, log_ratios: Sequence[float], bound: float) -> Change:
    """Return the change as a screening leaves it, which looks for `bound` times and no less."""
    if change.verdict in ("worse", "better") or not passes_screen(log_ratios, bound):
        return change
    low, high = change.baseline * (1 / bound - 1), change.baseline * (bound - 1)
    return replace(change, verdict="unsure", screened=True, low=low, high=high, unsettled=None)
