"""Whether memory or time grows from call to call within one process."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchtrend.model.metrics import METRICS, Metric, Trial

# Allocators take memory in pieces, so this much comes and goes between stretches of any case.
PAGES_BYTES, CREEP_BYTES = 32 * 2**10, 256 * 2**10
GROWING_STRETCHES = 3  # in a row, and the last: what has stopped was a cache
DRIFT_CALLS = 1000  # the unit of drift
MAX_DRIFT_CALLS = 2 * DRIFT_CALLS  # over so many, the machine's own drift is too small for drift
MIN_TIMES = 9  # three for each third of the calls
# How much the machine alone moves the quicker calls: over a long watch, and over a few calls.
LONG_NOISE_SHARE, SHORT_NOISE_SHARE, LONG_WATCH_CALLS = 0.08, 0.3, 200
MAX_NOISE_FACTOR = 3  # times a call; the machine alone never adds so much
PEAK_ERROR_BYTES, SAMPLED_PEAK_ERROR_SHARE = 2**20, 0.05  # how far one process's peak strays
# In a round, a case that piles up is called only until it has this much, but a few times at least.
ROUND_LEAK_BYTES, ROUND_DRIFT, MIN_ROUND_CALLS = 64 * 2**20, 0.03, 5


class Level(NamedTuple):
    """Bytes in use, or the seconds of a call, after so many calls."""

    calls: int
    value: float


def is_growing(memory: Sequence[Level]) -> bool:
    """True if memory grew in the last stretch, at a rate that matters."""
    before, last = memory[-2:]
    min_bytes = METRICS["memory_growth"].floor / 2 * (last.calls - before.calls)
    return last.value - before.value > max(PAGES_BYTES, min_bytes)


def rate(memory: Sequence[Level]) -> float:
    """Return the bytes that each call of the last stretch added."""
    before, last = memory[-2:]
    return max(0.0, (last.value - before.value) / (last.calls - before.calls))


def leak(memory: Sequence[Level]) -> Trial:
    last = memory[-1 - GROWING_STRETCHES :]
    resolution = PAGES_BYTES / (last[-1].calls - last[-2].calls)
    steady = len(last) > GROWING_STRETCHES and all(map(is_growing, pairwise(last)))
    if steady and last[-1].value - last[0].value > CREEP_BYTES:
        return Trial(rate(last), resolution + abs(rate(last) - rate(last[:-1])))
    return Trial(0.0, resolution + rate(last))


def peak(early_bytes: float, memory: Sequence[Level]) -> float:
    """Return the peak of the first two calls, plus any cache that has filled since, less leaks."""
    if leaked := leak(memory).value:
        return max(0.0, early_bytes - memory[1].calls * leaked)
    filled = memory[-1].value - memory[1].value - rate(memory) * memory[-1].calls
    return early_bytes + max(0.0, filled)


def peak_trial(peak_bytes: float, sampled: bool = False) -> Trial:
    share = SAMPLED_PEAK_ERROR_SHARE if sampled else 0
    return Trial(peak_bytes, PEAK_ERROR_BYTES + share * peak_bytes)


def drift(times: Sequence[Level]) -> Trial:
    """Return the slope of the first calls, or else of all, since warming up can mask the first."""
    first = [level for level in times if level.calls <= times[0].calls + MAX_DRIFT_CALLS]
    early = _slope(first, None)
    if early.value or len(first) == len(times):
        return early
    whole = _slope(times, early.scale)
    return whole if whole.value or whole.error < early.error else early


def _slope(times: Sequence[Level], scale: float | None) -> Trial:
    """Compare the last third of the calls with the first, each by its lower quartile.

    The machine only ever adds time, so the quicker calls are the steadier ones.
    """
    calls, seconds = np.array(times).T
    third = (calls[-1] - calls[0]) / 3
    first, last = calls <= calls[0] + third, calls >= calls[-1] - third
    early = _quartile(seconds[first])
    scale = scale or early
    if len(calls) < MIN_TIMES:
        return Trial(0.0, early * DRIFT_CALLS, scale)
    rise = _quartile(seconds[last]) - early
    noise = early * (LONG_NOISE_SHARE if calls[-1] >= LONG_WATCH_CALLS else SHORT_NOISE_SHARE)
    per_unit = DRIFT_CALLS / (_quartile(calls[last]) - _quartile(calls[first]))
    matters = rise > noise and rise * per_unit >= (METRICS["drift"].share or 0) * scale
    return Trial(rise * per_unit if matters else 0.0, noise * per_unit, scale)


def may_be_noise(times: Sequence[Level]) -> bool:
    """True if the calls have got slower, but by no more than a busy machine could make them."""
    slope = drift(times)
    return 0 < slope.value * times[-1].calls / DRIFT_CALLS < MAX_NOISE_FACTOR * slope.scale


def leaked_bytes(trials: Mapping[Metric, Sequence[Trial]]) -> float:
    """Return the host memory that each call leaks."""
    return _median_trial(trials, "memory_growth").value


def call_limit(trials: Mapping[Metric, Sequence[Trial]]) -> float:
    """Return how often a set-up can be called before what piles up would show in its time."""
    leaked = max(leaked_bytes(trials), _median_trial(trials, "device_growth").value)
    slope = _median_trial(trials, "drift")
    by_memory = ROUND_LEAK_BYTES / leaked if leaked else math.inf
    by_time = ROUND_DRIFT * slope.scale * DRIFT_CALLS / slope.value if slope.value else math.inf
    return max(MIN_ROUND_CALLS, min(by_memory, by_time))


def _median_trial(trials: Mapping[Metric, Sequence[Trial]], metric: Metric) -> Trial:
    """Return the median trial, and of two the lower."""
    ordered = sorted(trials.get(metric, ()), key=lambda trial: trial.value)
    return ordered[(len(ordered) - 1) // 2] if ordered else Trial(0.0, 0.0)


def _quartile(values: NDArray[np.float64]) -> float:
    return float(np.quantile(values, 0.25))
