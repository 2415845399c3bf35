"""A log ratio, and an interval that holds however often it is looked at. See docs/method.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

LEVEL = 0.95
MAX_LOG_RATIO = 50.0  # keeps the bounds of a hopeless interval within a float
# The mixture's prior precision. A larger one would narrow late intervals a little more, but
# leave none after three rounds.
PRIOR_PRECISION = 0.1
# That interval allows for looking for ever, and a case has at most 40 rounds. From this round on, a
# plain t interval at this level is narrower, and still holds the truth in 95 % of simulated runs.
LATE_ROUNDS, LATE_LEVEL = 18, 0.99


@dataclass(frozen=True)
class Estimate:
    """A log ratio with its uncertainty."""

    centre: float
    error: float  # the centre's standard error
    rounds: int

    @property
    def radius(self) -> float:
        if self.rounds >= LATE_ROUNDS:
            return t_quantile(kept(self.rounds) - 1, LATE_LEVEL) * self.error
        return self.radius_at(LEVEL)

    def radius_at(self, level: float) -> float:
        factor = critical_value(kept(self.rounds), level)
        return factor * self.error if factor < math.inf else math.inf

    @property
    def low(self) -> float:
        return self.centre - self.radius

    @property
    def high(self) -> float:
        return self.centre + self.radius


def estimate(values: Sequence[float]) -> Estimate:
    """Return Tukey and McLaughlin's trimmed t, which one slow process cannot spoil."""
    count = kept(len(values))
    squares = sum(residual**2 for residual in residuals(values))
    error = math.sqrt(squares / (count * (count - 1))) if count > 1 else math.inf
    return Estimate(trimmed_mean(values), error, len(values))


def ratio_bounds(centre: float, radius: float) -> tuple[float | None, float | None]:
    """Return an interval of log ratios as ratios. One that rules out nothing has no bounds."""
    if radius > MAX_LOG_RATIO:
        return None, None
    return math.exp(centre - radius), math.exp(centre + radius)


def trimmed(rounds: int) -> int:
    """Return how many values are set aside at each end: none before round 8, then a fifth."""
    return max(0, (rounds - 3) // 5)


def kept(rounds: int) -> int:
    return rounds - 2 * trimmed(rounds)


def trimmed_mean(values: Sequence[float]) -> float:
    cut = trimmed(len(values))
    return fmean(sorted(values)[cut : len(values) - cut])


def residuals(values: Sequence[float]) -> list[float]:
    """Return the residuals, with each value that is set aside counted as the nearest one kept."""
    ordered, cut = sorted(values), trimmed(len(values))
    clipped = [min(max(value, ordered[cut]), ordered[-1 - cut]) for value in values]
    mean = fmean(clipped)
    return [value - mean for value in clipped]


@cache
def critical_value(count: int, level: float) -> float:
    """Return the |t| at which the normal-mixture martingale reaches 1 / (1 - level)."""
    share = PRIOR_PRECISION / (count + PRIOR_PRECISION)
    bound = ((1 - level) ** 2 * share) ** (1 / count)
    return math.sqrt((count - 1) * (1 - bound) / (bound - share)) if bound > share else math.inf


@cache
def t_quantile(degrees: float, level: float) -> float:
    """Return the t with P(|T| < t) = `level`, found by bisection of x = t² / (degrees + t²)."""
    low, high = 0.0, 1.0
    while low < (x := (low + high) / 2) < high:
        low, high = (x, high) if _incomplete_beta(0.5, degrees / 2, x) < level else (low, x)
    return math.sqrt(degrees * x / (1 - x))


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Return the regularised incomplete beta function, by the series of DLMF 8.17.8."""
    if x > 0.5:  # the series converges quickly only up to a half
        return 1 - _incomplete_beta(b, a, 1 - x)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    total, index = 0.0, 0
    term = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
    while total + term > total:
        total += term
        term *= x * (a + b + index) / (a + 1 + index)
        index += 1
    return total
