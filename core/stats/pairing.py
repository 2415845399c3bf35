"""From blocks to one value a round. Each fresh pair of processes counts as one sample."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

from torchtrend.model.measurements import Sample, Timing
from torchtrend.stats.estimates import trimmed_mean

NEIGHBOURS = 2  # a block is set against the other side's of its own turn, and of so many around it


def round_values(baseline: Sequence[Sample], candidate: Sequence[Sample]) -> dict[int, float]:
    """Return, for each round, the median log ratio of blocks that lay close in time.

    Of several set-ups in a round it is the mean, without the highest and the lowest.
    Builds that were timed in different groups give no value, unless neither could have had company.
    Then all that can be set against each other is their medians, a moment apart.
    """
    by_round = {sample.round: sample for sample in candidate}
    values = {}
    for before in baseline:
        if (after := by_round.get(before.round)) is None:
            continue
        if before.group != after.group:
            old, new = round_seconds(before), round_seconds(after)
            if before.alone and after.alone and old and new:
                values[before.round] = math.log(new / old)
            continue
        ends = [0, *before.new_setups, len(before.seconds)]
        of_setups = (_paired(_logs(before, *span), _logs(after, *span)) for span in pairwise(ends))
        if values_of_setups := sorted(value for value in of_setups if value is not None):
            values[before.round] = fmean(values_of_setups[1:-1] or values_of_setups)
    return values


def _paired(before: Mapping[int, float], after: Mapping[int, float]) -> float | None:
    ratios = [
        after[near] - log
        for index, log in before.items()
        for near in range(index - NEIGHBOURS, index + NEIGHBOURS + 1)
        if near in after
    ]
    return median(ratios) if ratios else None


def _logs(sample: Sample, start: int, end: int) -> dict[int, float]:
    blocks = enumerate(sample.seconds[start:end], start)
    return {index: math.log(seconds) for index, seconds in blocks if index not in sample.disturbed}


def round_seconds(sample: Sample) -> float | None:
    kept = [seconds for i, seconds in enumerate(sample.seconds) if i not in sample.disturbed]
    return median(kept) if kept else None


def overall(samples: Sequence[Sample]) -> Timing | None:
    rounds = [
        Timing(seconds, sample.host_seconds, sample.device_seconds)
        for sample in samples
        if (seconds := round_seconds(sample)) is not None
    ]
    return _typical(rounds) if rounds else None


def overall_phases(samples: Sequence[Sample]) -> dict[str, Timing]:
    names = dict.fromkeys(name for sample in samples for name in sample.phases)
    return {name: _typical([s.phases[name] for s in samples if name in s.phases]) for name in names}


def _typical(rounds: Sequence[Timing]) -> Timing:
    return Timing(
        _centre(timing.seconds for timing in rounds) or 0.0,
        _centre(timing.host_seconds for timing in rounds),
        _centre(timing.device_seconds for timing in rounds),
    )


def _centre(values: Iterable[float | None]) -> float | None:
    """Average the values as ratios are, so that two builds' times come close to their ratio."""
    logs = [math.log(max(value, 1e-12)) for value in values if value is not None]
    return math.exp(trimmed_mean(logs)) if logs else None
