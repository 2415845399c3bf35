"""How many more rounds a case asks for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Record
from torchtrend.model.options import Options
from torchtrend.stats import verdicts
from torchtrend.stats.comparisons import paired_estimate
from torchtrend.stats.estimates import estimate
from torchtrend.stats.pairing import round_values
from torchtrend.stats.schedule import Need
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE, SCREENING_ROUNDS, VARIANT_THRESHOLD

FEWEST_ROUNDS = 3  # also for a case that has no other build to be compared with
SOUGHT_SHARE = 0.85  # of a screening's bound, in log ratios


def of_case(
    case: Case,
    records: Mapping[str, Record],
    pairs: Sequence[tuple[str, str]],
    options: Options,
    has_variants: bool,
) -> Need | None:
    """For its nearest verdict. None where it is decided, or has had all its rounds.

    `records` holds the builds in which it works.
    """
    if not records:
        return None
    threshold, strict = options.threshold_of(case.name), options.strict_same
    done = min(len(record.samples) for record in records.values())
    fewest = SCREENING_ROUNDS if case.screen else FEWEST_ROUNDS
    wanted, moved = [(ROUNDS_FOR_A_CHANGE if has_variants else fewest) - done], False
    for one, other in pairs:
        if one not in records or other not in records:
            continue
        values = list(round_values(records[one].samples, records[other].samples).values())
        if not values:
            wanted.append(ROUNDS_FOR_A_CHANGE - done)
        elif case.screen and verdicts.passes_screen(values, case.screen):
            continue
        elif verdicts.judge_rounds(found := estimate(values), threshold, strict) == "unsure":
            # One that is too noisy goes last: late rounds are longer, and may yet calm it.
            rounds = verdicts.rounds_to_decide(found, threshold, strict)
            wanted.append(rounds or verdicts.MAX_ROUNDS - found.rounds)
            # A screening spends its time on changes of the size that it is looking for.
            sought = case.screen**SOUGHT_SHARE - 1 if case.screen else threshold
            moved |= bool(rounds) and verdicts.seems_moved(found, sought)
    nearest = min((rounds for rounds in wanted if rounds > 0), default=0)
    if moved:  # or the others would be given the time that its verdict takes
        nearest = max(nearest, ROUNDS_FOR_A_CHANGE - done)
    return Need(nearest, 0.0, moved) if nearest else None


def of_variants(records: Mapping[str, Record]) -> Iterator[tuple[str, Need]]:
    """By case, in one build: variants of which one seems slower, and has not been shown to be."""
    for one, other in combinations(records, 2):
        found = paired_estimate(records[one], records[other])
        if not found or not verdicts.seems_moved(found, 2 * VARIANT_THRESHOLD):
            continue
        unsure = verdicts.judge_rounds(found, VARIANT_THRESHOLD) == "unsure"
        if unsure and (rounds := verdicts.rounds_to_decide(found, VARIANT_THRESHOLD)):
            yield from ((name, Need(rounds, 0.0, moved=True)) for name in (one, other))
