"""Whether some of a case's calls cost more than others, and how many calls make a fair block.

A round takes the median of its blocks, which ignores the machine's slow moments. It would ignore
the case's own slow calls too, unless each block holds its share of them.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

MIN_SHARE = 0.025  # of the time; less cannot move a verdict
MIN_REPEATS = 4  # of a pattern, or chance would find one
MIN_CORRELATION, PERIODS_TRIED = 0.3, 6
MAX_UNEXPLAINED = 0.6  # of the variation, once the pattern is taken out
SPIKE = 2.5  # times the usual call. A busy neighbour slows a call by less
# A slow call that adds less may be an interrupt, and an ordinary block has room for it anyway.
INTERRUPT_SECONDS = 1.5e-4
SPIKE_SHARE, SPIKES_A_BLOCK = 0.05, 8


def looks_uneven(seconds: Sequence[float]) -> bool:
    """True if a stretch of calls is worth making longer."""
    series = np.array(seconds)
    if len(series) < MIN_REPEATS:
        return False
    return _excess(series, 1.5) >= SPIKE_SHARE or _period(series, MIN_REPEATS - 1) is not None


def cycle_length(seconds: Sequence[float]) -> int:
    """Return how many of these consecutive timings a block must span to take their mean time."""
    series = np.array(seconds)
    if period := _period(series, MIN_REPEATS):
        return period
    # With no rhythm, slow calls are the case's own where they keep coming. One burst is not.
    if min(_excess(half, SPIKE) for half in np.array_split(series, 2)) < SPIKE_SHARE:
        return 1
    spikes = len(_added(series, SPIKE))
    return min(len(series), math.ceil(SPIKES_A_BLOCK * len(series) / max(1, spikes)))


def _excess(series: Series, times: float) -> float:
    """Return the share of the time that is added by calls of more than `times` the usual."""
    return float(_added(series, times).sum() / series.sum())


def _added(series: Series, times: float) -> Series:
    usual = float(np.median(series))
    return series[series > max(times * usual, usual + INTERRUPT_SECONDS)] - usual


def _period(series: Series, repeats: int) -> int | None:
    likely = _likely_periods(series, len(series) // repeats)
    return next((period for period in likely if _repeats(series, period)), None)


def _likely_periods(series: Series, longest: int) -> list[int]:
    """Return the lags at which the changes from call to call correlate. Drift has none."""
    changes = np.diff(np.log(series))
    products = np.correlate(changes, changes, "full")[len(changes) - 1 :]
    lags = np.flatnonzero(products[: longest + 1] > MIN_CORRELATION * products[0])
    likely = [int(lag) for lag in lags if lag > 1]
    return sorted(sorted(likely, key=lambda lag: -products[lag])[:PERIODS_TRIED])


def _repeats(series: Series, period: int) -> bool:
    rows = series[: len(series) // period * period].reshape(-1, period)
    rows = rows / np.median(rows, axis=1, keepdims=True)  # the machine's speed drifts
    pattern = np.median(rows, axis=0)
    explains = np.abs(rows - pattern).mean() < MAX_UNEXPLAINED * np.abs(rows - 1).mean()
    return bool(explains and np.abs(pattern - 1).mean() >= MIN_SHARE)
