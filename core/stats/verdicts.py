"""From an estimate to a verdict, and how far off a verdict is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from torchtrend import formatting
from torchtrend.stats.estimates import MAX_LOG_RATIO, Estimate, estimate, trimmed

# Where processes come in a fast and a slow kind, a round favours one of two equal builds with a
# chance of up to 1/4, and may do so very precisely. Six in a row, either way, is 1 in 2,048.
ROUNDS_FOR_A_CHANGE = 6
CHANGE_LEVEL = 0.99  # a false alarm costs more than a false `same`, so it needs more evidence
# A true change just under the threshold could never be shown to lie under it. So `same` has some
# room, as `slower` has: its ratio lies within the threshold, and its interval a third beyond.
SAME_THRESHOLDS, ROUNDS_FOR_ROOM = 4 / 3, 4
SCREENING_ROUNDS = 2  # every case gets these before any gets more
VARIANT_THRESHOLD = 0.2  # less is not worth rewriting code for
MAX_ROUNDS = 40
PATIENT_ROUNDS = 18  # until three outliers a side can be trimmed, a wide interval may yet collapse

Timed = Literal["slower", "faster", "same", "unsure"]


def decide(found: Estimate, threshold: float, strict_same: bool = False) -> Timed:
    size = math.log1p(threshold)
    # Evidence must clear half the threshold, not merely zero: two installs of one build can
    # differ a little for as long as the machine stays up.
    evident = abs(found.centre) - found.radius_at(CHANGE_LEVEL) > size / 2
    if found.rounds >= ROUNDS_FOR_A_CHANGE and evident and abs(found.centre) >= size:
        return "slower" if found.centre > 0 else "faster"
    strict = strict_same or found.rounds < ROUNDS_FOR_ROOM
    margin = size if strict else math.log1p(same_margin(threshold))
    within = abs(found.centre) < size and abs(found.centre) + found.radius < margin
    return "same" if within else "unsure"


def same_margin(threshold: float) -> float:
    """The change that a verdict of `same` rules out."""
    return SAME_THRESHOLDS * threshold


def passes_screen(values: Sequence[float], bound: float) -> bool:
    """Whether the rounds' log ratios rule out a change of `bound` times, either way."""
    if len(values) < SCREENING_ROUNDS:
        return False
    size, found = math.log(bound), estimate(values)
    every_round = max(map(abs, values)) < size / 2
    return every_round or (abs(found.centre) < size / 2 and abs(found.centre) + found.radius < size)


def decide_interval(centre: float, radius: float, threshold: float) -> Timed:
    """For an interval whose rounds are not known. It is taken to rest on the fewest allowed."""
    unit = Estimate(centre, 1.0, ROUNDS_FOR_A_CHANGE)
    return decide(replace(unit, error=radius / unit.radius), threshold)


def seems_moved(found: Estimate, threshold: float) -> bool:
    """No verdict, only a reason to look first."""
    return abs(found.centre) >= max(math.log1p(threshold), 2 * found.error)


def rounds_to_decide(found: Estimate, threshold: float, strict_same: bool = False) -> int | None:
    """How many more rounds a verdict needs, with some luck; None if MAX_ROUNDS will not do."""
    if found.rounds < ROUNDS_FOR_A_CHANGE:
        return ROUNDS_FOR_A_CHANGE - found.rounds
    for rounds in range(found.rounds + 1, MAX_ROUNDS + 1):
        error = found.error * math.sqrt(found.rounds / rounds)
        luck = 2 * found.error * math.sqrt(1 - found.rounds / rounds)  # how far the centre may move
        for centre in (max(0, abs(found.centre) - luck), abs(found.centre) + luck):
            if decide(Estimate(centre, error, rounds), threshold, strict_same) != "unsure":
                return rounds - found.rounds
    patience = range(found.rounds + 1, PATIENT_ROUNDS + 1)
    return next((n - found.rounds for n in patience if trimmed(n) > trimmed(found.rounds)), None)


def why_unsure(found: Estimate, threshold: float, strict_same: bool = False) -> str:
    """Why there is no verdict, what the rounds rule out, and what would settle it."""
    if found.rounds < ROUNDS_FOR_A_CHANGE:
        why = f"Measuring ended after {found.rounds} of the {ROUNDS_FOR_A_CHANGE} rounds needed."
    elif found.radius < math.log1p(threshold):
        why = f"The change is too close to the {threshold * 100:g} % threshold to call."
    else:
        why = f"Too noisy: ±{math.expm1(found.radius) * 100:.0f} % after {found.rounds} rounds."
    return f"{why} {_ruled_out(found, threshold)} {_remedy(found, threshold, strict_same)}"


def _ruled_out(found: Estimate, threshold: float) -> str:
    if found.radius > MAX_LOG_RATIO:
        return "That rules out nothing."
    if found.low > math.log1p(threshold):
        return f"It is at least {formatting.change(math.exp(found.low))}."
    if found.high <= 0:
        return "It is not slower."
    return f"It is at most {formatting.at_most(math.exp(found.high))} slower."


def _remedy(found: Estimate, threshold: float, strict_same: bool) -> str:
    if rounds_to_decide(found, threshold, strict_same):
        return "More rounds may settle it: run it again, alone or with a larger budget."
    percents = range(math.floor(threshold * 100) + 1, 100)
    enough = next((p for p in percents if decide(found, p / 100, strict_same) != "unsure"), None)
    wider = f", or a threshold of {enough} %," if enough else ""
    return f"A quieter machine{wider} would settle it."
