"""Where the next round's time goes. Knows no clock: it is told what things cost."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median, stdev

from torchtrend.stats.estimates import Estimate
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE, judge_rounds

# Short, so that most blocks fall between two interrupts and neighbours see the same noise.
# On CUDA longer, so that draining the device at each end counts for little.
BLOCK_SECONDS = {"cpu": 0.0003, "cuda": 0.002}
# Another probe's turn leaves the caches cold. A call longer than this does not notice.
LEAD_IN_BELOW_SECONDS = {"cpu": 0.003, "cuda": 0.02}
MIN_BLOCKS, MAX_BLOCKS = 3, 80
STEADY_BLOCKS, STEADY_ERROR = 8, 0.012  # past this, more blocks gain less than another round
# Of blocks, for a case in a build in a round. Processes differ more than blocks do, so in a large
# run a dozen blocks and another round tell more than two dozen blocks.
MIN_TURN_SECONDS, MAX_TURN_SECONDS = 0.006, 0.25
SCREENING_TURN_SECONDS = 0.002  # a few blocks are enough to see a change of half
# Where its tensors lie moves a case by several percent, and each set-up puts them elsewhere. So a
# case whose rounds scatter by this much spends its turn on several set-ups, not on more blocks.
SCATTER, MAX_SETUPS = 0.015, 6
TURN_WITH_SETUPS = 3  # times the seconds of its blocks, for the set-ups and all else around them
SLOW_CALL_SECONDS = 0.1  # such a call averages over the noise by itself, and two blocks do
CALLS_SPREAD = 3  # builds make equally many calls a block unless one is this much slower


@dataclass(frozen=True)
class Need:
    """The further rounds that an undecided set-up needs."""

    rounds: int
    round_seconds: float
    moved: bool = False  # it looks as if it had changed
    is_harmless: bool = False  # its interval rules out twice the threshold
    builds: frozenset[str] | None = None  # that need them, if not all do

    @property
    def seconds(self) -> float:
        return self.rounds * self.round_seconds


def choose(needs: Mapping[str, Need], seconds_left: float) -> list[str]:
    """Return as many set-ups as there is time to decide: those that moved, then the cheapest."""
    chosen: list[str] = []
    for name in sorted(needs, key=lambda name: (not needs[name].moved, needs[name].seconds)):
        seconds_left -= needs[name].seconds
        if chosen and seconds_left < 0:
            break
        chosen.append(name)
    return chosen


@dataclass(frozen=True)
class Turns:
    """How one case is timed in one round."""

    blocks: int  # at most
    calls: dict[str, int]  # in a block, by build
    lead_in: int  # untimed calls at the start of each turn
    blocks_in_a_row: int = 1  # in each turn


def plan_turns(
    call_seconds: Mapping[str, float],
    seconds: float,
    device_type: str,
    cycles: Mapping[str, int] | None = None,
) -> Turns:
    """Plan blocks of equally many calls, so that fixed costs such as draining the device cancel.

    `cycles` holds, by build, the number of calls after which uneven ones have evened out.
    """
    block, slowest = BLOCK_SECONDS[device_type], max(call_seconds.values())
    common = block / min(call_seconds.values())
    calls = {
        build: math.ceil(min(common, CALLS_SPREAD * block / per_call))
        for build, per_call in call_seconds.items()
    }
    if cycles and (longest_cycle := max(cycles.values())) > 1:
        for build in calls:
            own = cycles.get(build, 1)
            calls[build] = math.ceil(max(calls[build], longest_cycle) / own) * own
    lead_in = math.ceil(block / 3 / slowest) if slowest < LEAD_IN_BELOW_SECONDS[device_type] else 0
    longest = max((calls[build] + lead_in) * per_call for build, per_call in call_seconds.items())
    blocks = block_count(seconds, longest, MAX_BLOCKS)
    # Passing the turn and refilling the caches take longer than a short block, so two share that.
    return Turns(blocks, calls, lead_in, 2 if lead_in and device_type == "cpu" else 1)


def block_count(turn_seconds: float, block_seconds: float, max_blocks: int) -> int:
    fewest = 2 if block_seconds > SLOW_CALL_SECONDS else MIN_BLOCKS
    return min(max(round(turn_seconds / block_seconds), fewest), max_blocks)


def within(turns: Turns, max_calls: float) -> Turns:
    """Cut the turns of a case that leaks or drifts down to equally many calls in each build."""
    if (turns.blocks + turns.blocks_in_a_row - 1) * (
        max(turns.calls.values()) + turns.lead_in
    ) <= max_calls:
        return turns
    calls = max(1, min(*turns.calls.values(), int(max_calls / 2 / STEADY_BLOCKS)))
    lead_in = min(turns.lead_in, calls)
    blocks = min(turns.blocks, max(MIN_BLOCKS, int(max_calls / (calls + lead_in))))
    return Turns(blocks, dict.fromkeys(turns.calls, calls), lead_in)


def setups(call_seconds: float, turn_seconds: float) -> tuple[int, float]:
    """Return the most set-ups for a case that scatters, and the seconds of blocks of each.

    A slow call scatters from block to block, and more blocks help it where more set-ups would not.
    """
    if STEADY_BLOCKS * call_seconds > turn_seconds:
        return 1, turn_seconds * (TURN_WITH_SETUPS - 1)
    shortest = max(min(turn_seconds, MIN_TURN_SECONDS), STEADY_BLOCKS * call_seconds)
    return MAX_SETUPS, max(turn_seconds / MAX_SETUPS, shortest)


def scatters(values: Collection[float], threshold: float) -> bool:
    """True if rounds like these would leave the case without a verdict when one is first due."""
    if len(values) < 2 or (spread := stdev(values)) <= SCATTER:
        return False
    rounds = max(ROUNDS_FOR_A_CHANGE, len(values) + 1)
    due = Estimate(fmean(values), spread / math.sqrt(rounds), rounds)
    return judge_rounds(due, threshold) == "unsure"


def steady(seconds: Sequence[float]) -> bool:
    """True if these blocks are enough, judged by their spread alone and never by a difference."""
    if len(seconds) < STEADY_BLOCKS:
        return False
    step = median(abs(math.log(after / before)) for before, after in pairwise(seconds))
    # From a median absolute step to a standard deviation, and on to the error of a median.
    return 1.48 * step * 1.25 / math.sqrt(len(seconds)) <= STEADY_ERROR


def groups(
    builds: Sequence[str], rounds_together: Mapping[tuple[str, str], int], size: int
) -> list[list[str]]:
    """Group at most `size` builds at a time. The pairs that have met least often go together.

    `rounds_together` holds the pairs that are to be compared. A build with no partner waits.
    """
    group_of = {build: [build] for build in builds}
    for baseline, candidate in sorted(rounds_together, key=rounds_together.__getitem__):
        joined = list(dict.fromkeys(group_of[baseline] + group_of[candidate]))
        if len(joined) <= size:
            group_of |= dict.fromkeys(joined, joined)
    distinct = {tuple(group) for group in group_of.values()}
    return sorted(list(group) for group in distinct if len(group) > 1 or not rounds_together)
