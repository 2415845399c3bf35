"""Screened cases taken together, which shows a small change that is spread over all of them."""

import math
from functools import lru_cache
from statistics import median

from torchtrend.model.cases import Case
from torchtrend.model.changes import Change
from torchtrend.model.measurements import Measurement
from torchtrend.stats.estimates import estimate
from torchtrend.stats.rounds import change_in_rounds
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE


def change(before: Measurement, after: Measurement, threshold: float) -> Change | None:
    """Return the change in the mean time of the cases that were screened with this one."""
    rounds = (round for round in before.together if round in after.together)
    times = tuple((before.together[round], after.together[round]) for round in rounds)
    return _judge(times, threshold) if times else None


@lru_cache  # thousands of cases ask for the same
def _judge(times: tuple[tuple[float, float], ...], threshold: float) -> Change:
    log_ratio = estimate([math.log(new / old) for old, new in times])
    middle = median(math.sqrt(old * new) for old, new in times)
    return change_in_rounds("time", log_ratio, middle, threshold, strict_same=False)


def screen_of(case: Case, together: Change | None) -> float | None:
    """Return the case's screen. It has none while the cases look slower together."""
    return None if together and together.added >= together.floor else case.screen


def needs_rounds(together: Change | None) -> bool:
    """True until the mean has a verdict, or has had the rounds for one and can hide no harm."""
    if together is None:
        return True
    if together.verdict != "unsure":
        return False
    return together.trials < ROUNDS_FOR_A_CHANGE or together.leaves_doubt
