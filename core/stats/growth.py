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
MOST_DRIFT_CALLS = 2 * DRIFT_CALLS  # over so many, a change in the weather is too small for drift
FEWEST_TIMES = 9
# How much the machine alone moves the quicker calls: over a long watch, and over a few calls.
WEATHER, GUSTS, LONG_WATCH_CALLS = 0.08, 0.3, 200
STORM = 3  # times a call; the machine alone never adds so much
# In a round, a case that piles up is called only until it has this much, but a few times at least.
ROUND_LEAK_BYTES, ROUND_DRIFT, FEWEST_ROUND_CALLS = 64 * 2**20, 0.03, 5


class Level(NamedTuple):
    """Bytes in use, or the seconds of a call, after so many calls."""

    calls: int
    value: float


def is_growing(memory: Sequence[Level]) -> bool:
    """In the last stretch, at a rate that matters."""
    before, last = memory[-2:]
    worth = METRICS["memory_growth"].floor / 2 * (last.calls - before.calls)
    return last.value - before.value > max(PAGES_BYTES, worth)


def rate(memory: Sequence[Level]) -> float:
    """Bytes a call, in the last stretch."""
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
    """From that of the first two calls. A cache that has filled since counts, and a leak not."""
    if leaked := leak(memory).value:
        return max(0.0, early_bytes - memory[1].calls * leaked)
    filled = memory[-1].value - memory[1].value - rate(memory) * memory[-1].calls
    return early_bytes + max(0.0, filled)


def drift(times: Sequence[Level]) -> Trial:
    """Over the first calls, or else over all: a process that is still waking up can mask those."""
    first = [one for one in times if one.calls <= times[0].calls + MOST_DRIFT_CALLS]
    found = _slope(first, None)
    if found.value or len(first) == len(times):
        return found
    whole = _slope(times, found.scale)
    return whole if whole.value or whole.error < found.error else found


def _slope(times: Sequence[Level], scale: float | None) -> Trial:
    """The last third of the calls against the first, each by its lower quartile.

    The machine only ever adds time, so the quicker calls are the steadier ones.
    """
    calls, seconds = np.array(times).T
    third = (calls[-1] - calls[0]) / 3
    first, last = calls <= calls[0] + third, calls >= calls[-1] - third
    early = _quartile(seconds[first])
    scale = scale or early
    if len(calls) < FEWEST_TIMES:
        return Trial(0.0, early * DRIFT_CALLS, scale)
    rise = _quartile(seconds[last]) - early
    noise = early * (WEATHER if calls[-1] >= LONG_WATCH_CALLS else GUSTS)
    per_unit = DRIFT_CALLS / (_quartile(calls[last]) - _quartile(calls[first]))
    matters = rise > noise and rise * per_unit >= (METRICS["drift"].share or 0) * scale
    return Trial(rise * per_unit if matters else 0.0, noise * per_unit, scale)


def may_be_weather(times: Sequence[Level]) -> bool:
    """Whether the calls have got slower, but by no more than a busy machine could make them."""
    found = drift(times)
    return 0 < found.value * times[-1].calls / DRIFT_CALLS < STORM * found.scale


def leaked_bytes(trials: Mapping[Metric, Sequence[Trial]]) -> float:
    """A call, on the host."""
    return _seen(trials, "memory_growth").value


def call_limit(trials: Mapping[Metric, Sequence[Trial]]) -> float:
    """How often a set-up can be called before what piles up would show in its time."""
    leaked = max(leaked_bytes(trials), _seen(trials, "device_growth").value)
    slope = _seen(trials, "drift")
    by_memory = ROUND_LEAK_BYTES / leaked if leaked else math.inf
    by_time = ROUND_DRIFT * slope.scale * DRIFT_CALLS / slope.value if slope.value else math.inf
    return max(FEWEST_ROUND_CALLS, min(by_memory, by_time))


def _seen(trials: Mapping[Metric, Sequence[Trial]], metric: Metric) -> Trial:
    """The median trial; of two, the lower."""
    ordered = sorted(trials.get(metric, ()), key=lambda one: one.value)
    return ordered[(len(ordered) - 1) // 2] if ordered else Trial(0.0, 0.0)


def _quartile(values: NDArray[np.float64]) -> float:
    return float(np.quantile(values, 0.25))
