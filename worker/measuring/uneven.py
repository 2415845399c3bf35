"""A stretch of calls in the first pass, which shows costs that come only now and then."""

import math
from statistics import median

from torchtrend.stats import cycles
from torchtrend.worker.measuring.watch import Watch

ALL_SECONDS = 6.0  # for all cases in all builds, within the bounds below for each
MIN_SECONDS, MAX_SECONDS = 0.01, 1.0
FEWEST_BLOCKS, MOST_BLOCKS = 12, 600
PATIENCE = 4  # a slow call gets its fewest blocks within so many times the seconds, or no stretch
SHORTEST_BLOCK_SECONDS = 1e-5  # a shorter call is timed ten or a hundred at a time
LONGER = 4  # where the first stretch looks uneven, a second is so many times as long


def stretch_seconds(stretches: int) -> float:
    return min(max(ALL_SECONDS / stretches, MIN_SECONDS), MAX_SECONDS)


def cycle_calls(watch: Watch, seconds: float) -> int:
    """How many calls it takes for the uneven ones to even out."""
    each = min(watch.stretch(1, 1, 5, seconds))
    if each * FEWEST_BLOCKS > PATIENCE * seconds:
        return 1
    calls: int = 10 ** max(0, math.ceil(math.log10(SHORTEST_BLOCK_SECONDS / each)))
    times = watch.stretch(calls, FEWEST_BLOCKS, MOST_BLOCKS, seconds)
    if not cycles.looks_uneven(times):
        return 1
    longer = LONGER * len(times)
    times += watch.stretch(calls, FEWEST_BLOCKS, longer, PATIENCE * longer * median(times))
    length = cycles.cycle_length(times)
    return calls * length if length > 1 else 1
