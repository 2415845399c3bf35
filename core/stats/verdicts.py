"""From an estimate to a verdict, and how far off a verdict is."""

import math
from dataclasses import replace
from typing import Literal

from torchtrend.stats.estimates import Estimate

# Where processes come in a fast and a slow kind, a round favours one of two equal builds with a
# chance of up to 1/4, and may do so very precisely. Six in a row, either way, is 1 in 2,048.
ROUNDS_FOR_A_CHANGE = 6
CHANGE_LEVEL = 0.99  # a false alarm costs more than a false `same`, so it needs more evidence
MAX_ROUNDS = 40
PATIENT_ROUNDS = 18  # until three outliers a side can be trimmed, a wide interval may yet collapse


def decide(found: Estimate, threshold: float) -> Literal["slower", "faster", "same", "unsure"]:
    size = math.log1p(threshold)
    # Evidence must clear half the threshold, not merely zero: two installs of one build can
    # differ a little for as long as the machine stays up.
    evident = abs(found.centre) - found.radius_at(CHANGE_LEVEL) > size / 2
    if found.rounds >= ROUNDS_FOR_A_CHANGE and evident and abs(found.centre) >= size:
        return "slower" if found.centre > 0 else "faster"
    return "same" if -size < found.low and found.high < size else "unsure"


def decide_interval(
    centre: float, radius: float, threshold: float
) -> Literal["slower", "faster", "same", "unsure"]:
    """For an interval whose rounds are not known. It is taken to rest on the fewest allowed."""
    unit = Estimate(centre, 1.0, ROUNDS_FOR_A_CHANGE)
    return decide(replace(unit, error=radius / unit.radius), threshold)


def seems_moved(found: Estimate, threshold: float) -> bool:
    """No verdict, only a reason to look first."""
    return abs(found.centre) >= max(math.log1p(threshold), 2 * found.error)


def rounds_to_decide(found: Estimate, threshold: float) -> int | None:
    """How many more rounds a verdict needs, with some luck; None if MAX_ROUNDS will not do."""
    if found.rounds < ROUNDS_FOR_A_CHANGE:
        return ROUNDS_FOR_A_CHANGE - found.rounds
    for rounds in range(found.rounds + 1, MAX_ROUNDS + 1):
        error = found.error * math.sqrt(found.rounds / rounds)
        luck = 2 * found.error * math.sqrt(1 - found.rounds / rounds)  # how far the centre may move
        for centre in (max(0, abs(found.centre) - luck), abs(found.centre) + luck):
            if decide(Estimate(centre, error, rounds), threshold) != "unsure":
                return rounds - found.rounds
    return MAX_ROUNDS - found.rounds if found.rounds < PATIENT_ROUNDS else None


def why_unsure(found: Estimate, threshold: float) -> str:
    size = math.log1p(threshold)
    if found.rounds < ROUNDS_FOR_A_CHANGE:
        return f"Measuring ended after {found.rounds} of the {ROUNDS_FOR_A_CHANGE} rounds needed."
    if found.radius < size:
        return f"The change is too close to the {threshold * 100:g} % threshold to call."
    return f"Too noisy: ±{math.expm1(found.radius) * 100:.0f} % after {found.rounds} rounds."
