"""A log ratio, and an interval that allows for a look after each round. See docs/method.md."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median

LEVEL = 0.95
# A case is looked at after each round, and stops at the first verdict, so a t interval at LEVEL
# would miss too often. One at this level holds the truth in more than 95 % of the cases that stop.
LEVEL_OF_A_LOOK = 0.99
EARLY_ROUNDS, EARLY_LEVEL = 12, 0.995  # rounds that share an import agree more than others
MAX_LOG_RATIO = 50.0  # keeps the bounds of a hopeless interval within a float
ROUNDS_FOR_AN_INTERVAL = 3  # two may agree by chance, and share an import
# A run's typical spread counts as so many more rounds of each case (Smyth's moderated t). Cases
# differ too much for more: his estimate on the suite `ops` is 1.5.
LENT_DEGREES = 1.5
MIN_LENDERS = 8
MEDIAN_OF_A_DIFFERENCE = 1.235  # in spreads, of the sizes of those between two rounds in that model


@dataclass(frozen=True)
class Estimate:
    """A log ratio with its uncertainty."""

    centre: float
    error: float  # the centre's standard error
    rounds: int
    lent_degrees: float = 0.0  # of freedom, which other cases have added to its own

    @property
    def radius(self) -> float:
        return self.radius_at(EARLY_LEVEL if self.rounds <= EARLY_ROUNDS else LEVEL_OF_A_LOOK)

    def radius_at(self, level: float) -> float:
        if self.rounds < ROUNDS_FOR_AN_INTERVAL:
            return math.inf
        return t_quantile(kept(self.rounds) - 1 + self.lent_degrees, level) * self.error

    @property
    def low(self) -> float:
        return self.centre - self.radius

    @property
    def high(self) -> float:
        return self.centre + self.radius


def estimate(values: Sequence[float], lent_spread: float | None = None) -> Estimate:
    """Return Tukey and McLaughlin's trimmed t, which one slow process cannot spoil."""
    count, lent = kept(len(values)), 0.0 if lent_spread is None else LENT_DEGREES
    squares = sum(residual**2 for residual in residuals(values)) + lent * (lent_spread or 0) ** 2
    error = math.sqrt(squares / (count * (count - 1 + lent))) if count > 1 else math.inf
    return Estimate(trimmed_mean(values), error, len(values), lent)


def typical_spread(cases: Iterable[Sequence[float]]) -> float | None:
    """Return the typical standard deviation of a round, if enough cases have two rounds."""
    differences = [abs(values[1] - values[0]) for values in cases if len(values) > 1]
    return median(differences) / MEDIAN_OF_A_DIFFERENCE if len(differences) >= MIN_LENDERS else None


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
