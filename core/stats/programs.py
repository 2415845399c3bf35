"""From a program's blocks of steps to its leak and its drift."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchtrend.model.metrics import Trial
from torchtrend.stats import growth
from torchtrend.stats.growth import CREEP_BYTES, DRIFT_CALLS, GROWING_STRETCHES, Level

# In its first few steps a model's heap grows by itself, so there only a large leak shows.
MIN_READINGS, WARMING_BYTES = 8, 32 * 2**20
# Resident memory comes and goes by whole tensors, so it must grow by this much within a round.
RESIDENT_BYTES, OTHERS_BYTES = 64 * 2**20, 16 * 2**20
SHARED_RISE = 1.0  # the machine alone does not double the times of all builds within a round
# For normal noise a factor of 3.2 gives the standard error. A machine's noise also has slow waves.
JITTER_FACTOR, MIN_RISE_NOISE = 4.0, 0.015
EVEN_SHARE = 0.4  # of the mean rate. Each stretch grows by that at least, or else it was a jump


class Memory(NamedTuple):
    """A program's bytes after so many steps."""

    steps: int
    used: float  # as its allocators count them, which is exact
    resident: float  # with the holes in its heap, and what it has mapped itself
    in_others: float  # resident in its other processes


def leak(memory: Sequence[Memory]) -> Trial:
    """Return the bytes that each step adds, by the most exact of the readings that shows any."""
    used = steady_growth([Level(at.steps, at.used) for at in memory])
    resident = steady_growth([Level(at.steps, at.resident) for at in memory], RESIDENT_BYTES)
    others = steady_growth([Level(at.steps, at.in_others) for at in memory], OTHERS_BYTES)
    own = resident if resident.value > 2 * used.value else used
    return Trial(own.value + others.value, own.error + (others.error if others.value else 0))


def steady_growth(memory: Sequence[Level], creep_bytes: float = CREEP_BYTES) -> Trial:
    """Return the bytes that each step adds, if every stretch of steps adds its share of them."""
    steps = max(1, memory[-1].calls - memory[0].calls) if memory else 1
    creep_bytes = max(creep_bytes, 0 if len(memory) >= MIN_READINGS else WARMING_BYTES)
    if len(memory) <= GROWING_STRETCHES:
        return Trial(0.0, creep_bytes / steps)
    stretches = np.array_split(np.array(memory, dtype=float), GROWING_STRETCHES + 1)
    counts, sizes = np.array([np.median(stretch, axis=0) for stretch in stretches]).T
    rates, grown = np.diff(sizes) / np.diff(counts), sizes[-1] - sizes[0]
    rate, resolution = float(grown / (counts[-1] - counts[0])), creep_bytes / steps
    if grown > creep_bytes and rates.min() >= EVEN_SHARE * rate:
        return Trial(rate, resolution + float(rates.std()))
    return Trial(0.0, resolution + max(0.0, float(rates[-1])))


def without_caches(short: Trial, longer: Trial) -> Trial:
    """Return a round's leak, unless a longer run has shown that it levels off."""
    return longer if longer.value + longer.error < short.value / 2 else short


def drifts(
    times: Mapping[str, Sequence[Level]], step_seconds: Mapping[str, float]
) -> dict[str, Trial]:
    """Return each build's drift, given the time of a step in the blocks at which they took turns.

    The machine's own drift hits all alike. So a build's is that of the steadiest build, plus the
    rise of its times against that one's, where its own times rise too.
    """
    common = min(map(len, times.values()))
    if common < growth.MIN_TIMES:
        return {
            build: Trial(0.0, step_seconds[build] * DRIFT_CALLS, step_seconds[build])
            for build in times
        }
    counts = np.array([level.calls for level in next(iter(times.values()))[:common]])
    seconds = {build: np.array([level.value for level in times[build][:common]]) for build in times}
    thirds = np.array_split(np.arange(common), 3)
    steps = float(np.median(counts[thirds[2]]) - np.median(counts[thirds[0]]))

    def rises(series: NDArray[np.float64]) -> tuple[float, float]:
        first, middle, last = (float(np.median(series[third])) for third in thirds)
        return middle / first - 1, last / first - 1

    steadiest = min(seconds, key=lambda build: rises(seconds[build])[1])
    half, whole = rises(seconds[steadiest])
    shared = whole if whole > SHARED_RISE and whole / 4 < half < whole else 0.0
    ratios = {build: series / seconds[steadiest] for build, series in seconds.items()}
    noise = max(map(_noise_of_rise, ratios.values()))
    trials = {}
    for build, series in seconds.items():
        half, whole = rises(ratios[build])
        is_own = rises(series)[1] > whole / 4 - growth.LONG_NOISE_SHARE
        is_even = abs(half - whole / 2) < whole / 4 + noise
        rise = (1 + shared) * (1 + (whole if whole > noise and is_own and is_even else 0.0)) - 1
        early = float(np.median(series[thirds[0]]))
        per_rise = early * DRIFT_CALLS / steps
        trials[build] = Trial(rise * per_rise, noise * per_rise, early)
    return trials


def _noise_of_rise(ratios: NDArray[np.float64]) -> float:
    """Return how far noise moves the ratios' last third against their first, from their jitter."""
    jitter = float(np.median(np.abs(np.diff(np.log(ratios)))))
    return max(MIN_RISE_NOISE, JITTER_FACTOR * jitter / math.sqrt(len(ratios)))


def covered(spans: Iterable[tuple[float, float]], until: float) -> float:
    """Return the time before `until` that lies in at least one span."""
    seconds = reached = 0.0
    for start, end in sorted(spans):
        seconds += max(0.0, min(end, until) - max(start, reached))
        reached = max(reached, end)
    return seconds
