"""The one judge of a change, and what it asks of paired rounds. See docs/method.md."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torchtrend.model.changes import Unsettled, Verdict
from torchtrend.stats.estimates import Estimate, estimate, trimmed

# Where processes come in a fast and a slow kind, a round favours one of two equal builds with a
# chance of up to 1/4, and may do so very precisely. Six in a row, either way, is 1 in 2,048.
ROUNDS_FOR_A_CHANGE = 6
CHANGE_LEVEL = 0.999  # a false alarm costs more than a false `same`, so it needs more evidence
# A true change just under the threshold could never be shown to lie under it. So `same` has some
# room, as `worse` has: its ratio lies within the threshold, and its interval a third beyond.
SAME_THRESHOLDS = 4 / 3
ROUNDS_FOR_ROOM = 5  # counting those that other cases lend
SCREENING_ROUNDS = 2  # every case gets these before any gets more
VARIANT_THRESHOLD = 0.2  # less is not worth rewriting code for
MAX_ROUNDS = 40
PATIENT_ROUNDS = 18  # until three outliers a side can be trimmed, a wide interval may yet collapse


def judge(
    change: float, at_least: float, at_most: float, floor: float, to_show: float, to_rule_out: float
) -> Verdict:
    """Return the verdict on a change that counts from `floor`.

    Its size, whichever way it goes, is `at_least` to `at_most`. A change needs evidence of more
    than `to_show`, and `same` of less than `to_rule_out`.
    """
    if abs(change) < floor:
        return "same" if at_most < to_rule_out else "unsure"
    if at_least > to_show:
        return "worse" if change > 0 else "better"
    return "unsure"


def judge_rounds(log_ratio: Estimate, threshold: float, strict_same: bool = False) -> Verdict:
    """Return the verdict on a log ratio that paired rounds have estimated."""
    floor, size = math.log1p(threshold), abs(log_ratio.centre)
    at_least, at_most = size - log_ratio.radius_at(CHANGE_LEVEL), size + log_ratio.radius
    # Evidence must clear half the threshold, not merely zero: two installs of one build can
    # differ a little for as long as the machine stays up.
    to_show = floor / 2 if log_ratio.rounds >= ROUNDS_FOR_A_CHANGE else math.inf
    strict = strict_same or log_ratio.rounds + log_ratio.lent_degrees < ROUNDS_FOR_ROOM
    to_rule_out = floor if strict else math.log1p(SAME_THRESHOLDS * threshold)
    return judge(log_ratio.centre, at_least, at_most, floor, to_show, to_rule_out)


def judge_interval(centre: float, radius: float, threshold: float) -> Verdict:
    """Return the verdict on an interval, taken to rest on the fewest rounds that give one."""
    unit = Estimate(centre, 1.0, ROUNDS_FOR_A_CHANGE)
    return judge_rounds(replace(unit, error=radius / unit.radius), threshold)


def passes_screen(log_ratios: Sequence[float], bound: float) -> bool:
    """True if the rounds rule out a change of `bound` times, either way."""
    if len(log_ratios) < SCREENING_ROUNDS:
        return False
    limit, overall = math.log(bound), estimate(log_ratios)
    if max(map(abs, log_ratios)) < limit / 2:
        return True
    return abs(overall.centre) < limit / 2 and abs(overall.centre) + overall.radius < limit


def seems_moved(log_ratio: Estimate, threshold: float) -> bool:
    """True if a case looks changed enough to be measured before others. It is no verdict."""
    return abs(log_ratio.centre) >= max(math.log1p(threshold), 2 * log_ratio.error)


def rounds_to_decide(now: Estimate, threshold: float, strict_same: bool = False) -> int | None:
    """Return how many more rounds a verdict needs with some luck, or None if no number will do."""
    if now.rounds < ROUNDS_FOR_A_CHANGE:
        return ROUNDS_FOR_A_CHANGE - now.rounds
    for rounds in range(now.rounds + 1, MAX_ROUNDS + 1):
        error = now.error * math.sqrt(now.rounds / rounds)
        luck = 2 * now.error * math.sqrt(1 - now.rounds / rounds)  # how far the centre may move
        for centre in (max(0, abs(now.centre) - luck), abs(now.centre) + luck):
            if (
                judge_rounds(
                    Estimate(centre, error, rounds, now.lent_degrees), threshold, strict_same
                )
                != "unsure"
            ):
                return rounds - now.rounds
    patience = range(now.rounds + 1, PATIENT_ROUNDS + 1)
    return next((n - now.rounds for n in patience if trimmed(n) > trimmed(now.rounds)), None)


def why_unsure(log_ratio: Estimate, threshold: float, strict_same: bool = False) -> Unsettled:
    """Return why the rounds give no verdict, and what would settle it."""
    if log_ratio.rounds < ROUNDS_FOR_A_CHANGE:
        return Unsettled("few_rounds", more_rounds_help=True)
    is_narrow = log_ratio.radius < math.log1p(threshold)
    unsettled = Unsettled("near_threshold" if is_narrow else "noise", more_rounds_help=False)
    if rounds_to_decide(log_ratio, threshold, strict_same):
        return replace(unsettled, more_rounds_help=True)
    for percent in range(math.floor(threshold * 100) + 1, 100):
        if judge_rounds(log_ratio, percent / 100, strict_same) != "unsure":
            return replace(unsettled, wider_threshold=percent / 100)
    return unsettled
