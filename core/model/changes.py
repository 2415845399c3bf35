"""How one metric of one case differs between two builds."""

from dataclasses import dataclass, replace
from typing import Literal

from torchtrend.model.metrics import METRICS, Metric

Verdict = Literal["worse", "better", "same", "unsure"]

RULED_OUT_FLOORS = 2  # an `unsure` change is harmless once its interval lies below so many floors


@dataclass(frozen=True)
class Unsettled:
    """Why the rounds so far gave no verdict, and what would give one."""

    why: Literal["few_rounds", "near_threshold", "noise"]
    more_rounds_help: bool
    wider_threshold: float | None = None  # the smallest that would settle it now


@dataclass(frozen=True)
class Change:
    """One metric of a case in two builds, with its verdict."""

    metric: Metric
    baseline: float
    candidate: float
    verdict: Verdict
    # The 95 % interval of the candidate's figure less the baseline's. None if there is none yet.
    low: float | None
    high: float | None
    floor: float  # the smallest change that counts
    trials: int  # of each build; for a paired metric, rounds
    screened: bool = False  # it was measured too briefly for a small change to show
    unsettled: Unsettled | None = None
    limit: float = 0.0  # a smaller change of a program is told, and decides nothing
    per_step: bool = False  # it is a program's leak or drift, which count by step and not by call
    over_run: float | None = None  # the bytes or seconds that this comes to in a plain run

    @property
    def added(self) -> float:
        return self.candidate - self.baseline

    @property
    def ratio(self) -> float:
        return self.candidate / self.baseline

    @property
    def size(self) -> float:
        """What orders the changes in one metric: a speed's ratio, or else the amount added."""
        return self.ratio if METRICS[self.metric].is_speed else self.added

    @property
    def ratio_low(self) -> float | None:
        # The sum rounds to zero for a hopelessly wide interval, and a ratio must stay positive.
        return None if self.low is None else max(1 + self.low / self.baseline, 1e-16)

    @property
    def ratio_high(self) -> float | None:
        return None if self.high is None else 1 + self.high / self.baseline

    def mirrored(self) -> "Change":
        """Return the change from the candidate to the baseline."""
        opposites: dict[Verdict, Verdict] = {"worse": "better", "better": "worse"}
        verdict = opposites.get(self.verdict, self.verdict)
        swapped = replace(self, baseline=self.candidate, candidate=self.baseline, verdict=verdict)
        swapped = replace(swapped, over_run=self.over_run and -self.over_run)
        if not METRICS[self.metric].is_speed:
            low, high = (None if bound is None else -bound for bound in (self.high, self.low))
            return replace(swapped, low=low, high=high)
        ratios = self.ratio_high, self.ratio_low
        low, high = (None if end is None else self.candidate * (1 / end - 1) for end in ratios)
        return replace(swapped, low=low, high=high, floor=self.floor * self.ratio)

    def is_above(self, amount: float) -> bool:
        """True if the whole interval lies above that much added."""
        return self.low is not None and self.low > amount

    def is_below(self, amount: float) -> bool:
        """True if the whole interval lies below that much added."""
        return self.high is not None and self.high < amount

    @property
    def has_worsened(self) -> bool:
        """True if the verdict is `worse`, or if a speed's whole interval lies above the floor."""
        beyond_doubt = METRICS[self.metric].is_speed and self.is_above(self.floor)
        return self.verdict == "worse" or (self.verdict == "unsure" and beyond_doubt)

    @property
    def stated_verdict(self) -> Verdict:
        """The verdict that every view gives. A speed that is beyond doubt is `worse` in them."""
        return "worse" if self.has_worsened else self.verdict

    @property
    def is_worse(self) -> bool:
        """True if it has worsened by enough to count as harm."""
        return self.has_worsened and self.added >= self.limit

    @property
    def is_tolerated(self) -> bool:
        """True if it has worsened, but by less than its limit."""
        return self.has_worsened and not self.is_worse

    @property
    def leaves_doubt(self) -> bool:
        """True if no harm is shown, and yet the interval has room for some."""
        if self.verdict in ("same", "better") or self.is_worse:
            return False
        # More trials cannot help where calls are too slow to watch. The decision names those.
        out_of_reach = self.screened and not METRICS[self.metric].paired
        harmless = RULED_OUT_FLOORS * max(self.floor, self.limit)
        return not out_of_reach and not self.is_below(harmless)

    @property
    def is_notable(self) -> bool:
        return self.has_worsened or self.verdict == "better" or self.leaves_doubt
