"""From the turns that builds took at a program to its figures, and verdicts on those."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

import numpy as np

from torchtrend.model.metrics import METRICS, Metric, MetricChange, MetricVerdict, Trial
from torchtrend.stats.estimates import estimate
from torchtrend.stats.verdicts import decide

# The steps of a run are cut into so many parts. Within a part every step counts, as users pay
# for each. The median over parts then sets aside what the machine did to a few of them.
PARTS = 12
FEWEST_TRIALS = 3  # fewer give no interval
VERDICTS: dict[str, MetricVerdict] = {"slower": "worse", "faster": "better", "same": "same"}


def turn_seconds(turns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """By build, the mean turn. Turns at one index held the same steps, and followed each other."""
    common = min(map(len, turns.values()))
    times = np.array([its[:common] for its in turns.values()])
    parts = np.array([part.sum(axis=1) for part in np.array_split(times, min(PARTS, common), 1)])
    logs = np.log(parts)
    usual = logs.mean(axis=1, keepdims=True)
    seconds = np.exp(np.median(logs - usual, axis=0)) * np.exp(usual).sum() / common
    return dict(zip(turns, map(float, seconds), strict=True))


def covered(spans: Iterable[tuple[float, float]], until: float) -> float:
    """The time before `until` that lies in at least one span."""
    seconds = reached = 0.0
    for start, end in sorted(spans):
        seconds += max(0.0, min(end, until) - max(start, reached))
        reached = max(reached, end)
    return seconds


def compare_paired(
    metric: Metric,
    before: Sequence[Trial],
    after: Sequence[Trial],
    threshold: float,
    strict_same: bool,
) -> MetricChange | None:
    """Trials at one index are of one round."""
    row = METRICS[metric]
    # With the floor added, two figures near zero do not make a wild ratio.
    pairs = [
        (a.value + row.floor, b.value + row.floor) for a, b in zip(before, after, strict=False)
    ]
    if len(pairs) < FEWEST_TRIALS:
        return None
    found = estimate([math.log(b / a) for a, b in pairs])
    middle = median(math.sqrt(a * b) for a, b in pairs)
    old, new = middle * math.exp(-found.centre / 2), middle * math.exp(found.centre / 2)
    share = threshold if metric == "step" else row.share
    floor = max(row.floor, share * (min(old, new) - row.floor))
    verdict = VERDICTS.get(decide(found, floor / min(old, new), strict_same), "unsure")
    low, high = old * math.expm1(found.low), old * math.expm1(found.high)
    figures = max(0.0, old - row.floor), max(0.0, new - row.floor)
    return MetricChange(metric, row.unit, *figures, verdict, low, high, floor, len(pairs))
