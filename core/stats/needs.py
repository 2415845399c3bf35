"""How many more rounds a case needs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from torchtrend.model.cases import Case
from torchtrend.model.changes import RULED_OUT_FLOORS
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Record
from torchtrend.model.options import Options
from torchtrend.stats import together, verdicts
from torchtrend.stats.comparisons import paired_estimate
from torchtrend.stats.estimates import estimate
from torchtrend.stats.pairing import round_values
from torchtrend.stats.schedule import Need
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE, SCREENING_ROUNDS, VARIANT_THRESHOLD

MIN_ROUNDS = 3  # also for a case that has no other build to be compared with
SOUGHT_SHARE = 0.85  # of a screening's bound, in log ratios


def of_case(
    case: Case,
    records: Mapping[str, Record],
    pairs: Sequence[tuple[str, str]],
    options: Options,
    has_variants: bool,
) -> Need | None:
    """Return the rounds to the case's nearest verdict, or None if it needs or may have no more.

    `records` holds the builds in which it works.
    """
    if not records:
        return None
    threshold, strict = options.threshold_of(case.name), options.strict_same
    done = min(len(record.samples) for record in records.values())
    fewest = SCREENING_ROUNDS if case.screen else MIN_ROUNDS
    counts, moved = [(ROUNDS_FOR_A_CHANGE if has_variants else fewest) - done], False
    builds, is_harmless = set(records) if counts[0] > 0 else set(), counts[0] <= 0
    for baseline, candidate in pairs:
        if baseline not in records or candidate not in records:
            continue
        values = list(round_values(records[baseline].samples, records[candidate].samples).values())
        sides = records[baseline].measurement, records[candidate].measurement
        screen = together.screen_of(case, together.change(*sides, threshold))
        if screen and verdicts.passes_screen(values, screen):
            continue
        if values:
            change = estimate(values, records[baseline].measurement.lent_spread)
            if verdicts.judge_rounds(change, threshold, strict) != "unsure":
                continue
            # One that is too noisy goes last: late rounds are longer, and may yet calm it.
            rounds = verdicts.rounds_to_decide(change, threshold, strict)
            counts.append(rounds or verdicts.MAX_ROUNDS - change.rounds)
            if screen:  # whatever looks as large as is sought must be settled, however noisy
                moved |= abs(change.centre) >= SOUGHT_SHARE * math.log(screen)
            else:
                moved |= bool(rounds) and verdicts.seems_moved(change, threshold)
            is_harmless &= change.high < math.log1p(RULED_OUT_FLOORS * threshold)
        else:
            counts.append(ROUNDS_FOR_A_CHANGE - done)
            is_harmless = False
        builds |= {baseline, candidate}
    nearest = min((rounds for rounds in counts if rounds > 0), default=0)
    if moved:  # or the others would be given the time that its verdict takes
        nearest = max(nearest, ROUNDS_FOR_A_CHANGE - done)
    return Need(nearest, 0.0, moved, is_harmless, frozenset(builds)) if nearest else None


def of_command(comparisons: Sequence[Comparison], strict: bool) -> Need | None:
    """Return the need of a case whose rounds give all its metrics, and not time alone."""
    done = [comparison.rounds for comparison in comparisons if _is_undecided(comparison, strict)]
    return Need(max(1, ROUNDS_FOR_A_CHANGE - min(done)), 0.0) if done else None


def _is_undecided(comparison: Comparison, strict: bool) -> bool:
    """True if a command needs rounds. They are costly, so they serve only what is still open."""
    unsure = [c for c in comparison.changes.values() if c.verdict == "unsure" and not c.screened]
    if comparison.doubt or not comparison.time:  # no round lifts a doubt, but one can show harm
        return comparison.rounds < ROUNDS_FOR_A_CHANGE
    if strict or comparison.rounds < MIN_ROUNDS:
        return bool(unsure) or comparison.rounds < MIN_ROUNDS
    speed = comparison.changes.get("step", comparison.time)
    moved = [change for change in unsure if abs(change.added) >= change.floor]
    if comparison.rounds < ROUNDS_FOR_A_CHANGE:
        return bool(speed in unsure or moved or comparison.doubtful_changes)
    return speed in moved or bool(comparison.doubtful_changes)


def of_variants(records: Mapping[str, Record]) -> Iterator[tuple[str, Need]]:
    """Yield the needs of two variants in one build, if one seems slower but is not shown to be."""
    for pair in combinations(records, 2):
        change = paired_estimate(records[pair[0]], records[pair[1]])
        if not change or not verdicts.seems_moved(change, 2 * VARIANT_THRESHOLD):
            continue
        unsure = verdicts.judge_rounds(change, VARIANT_THRESHOLD) == "unsure"
        if unsure and (rounds := verdicts.rounds_to_decide(change, VARIANT_THRESHOLD)):
            yield from ((name, Need(rounds, 0.0, moved=True)) for name in pair)
