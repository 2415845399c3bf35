"""Where the next round's time goes. Knows no clock: it is told what things cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torchtrend.analysis.verdicts import ROUNDS_FOR_A_CHANGE

BLOCK_SECONDS = 0.002  # short, so that a pair of blocks sees the same weather
MIN_BLOCKS, MAX_BLOCKS = 3, 60
MIN_TURN_SECONDS, MAX_TURN_SECONDS = 0.012, 0.15  # of blocks, for a case in a build in a round
SLOW_CALL_SECONDS = 0.1  # such a call averages over the weather by itself, and two blocks do
CALLS_SPREAD = 3  # builds make equally many calls a block unless one is this much slower
REFINING_FACTOR = 2.5  # with no budget, later rounds may take this many times the first six's time


@dataclass(frozen=True)
class Need:
    """What an undecided set-up asks for."""

    rounds: int
    round_seconds: float


def choose(needs: Mapping[str, Need], seconds_left: float) -> list[str]:
    """The set-ups that are cheapest to decide, as many as there is time to decide."""
    chosen: list[str] = []
    for name in sorted(needs, key=lambda name: needs[name].rounds * needs[name].round_seconds):
        seconds_left -= needs[name].rounds * needs[name].round_seconds
        if chosen and seconds_left < 0:
            break
        chosen.append(name)
    return chosen


def turn_seconds(turns: int, startup_seconds: float, seconds_left: float, round: int) -> float:
    """Fresh probes cost the same for one case as for many, so fewer cases get more blocks each."""
    affordable = seconds_left / max(1, ROUNDS_FOR_A_CHANGE - round) - startup_seconds
    wanted = min(max(startup_seconds / 2 / turns, MIN_TURN_SECONDS), MAX_TURN_SECONDS)
    return max(0.0, min(wanted, affordable / 2 / turns))


def calls_per_block(call_seconds: Mapping[str, float]) -> dict[str, int]:
    """By build. Equal counts make a block's fixed costs, such as draining the device, cancel."""
    common = BLOCK_SECONDS / min(call_seconds.values())
    return {
        build: math.ceil(min(common, CALLS_SPREAD * BLOCK_SECONDS / seconds))
        for build, seconds in call_seconds.items()
    }


def blocks_per_turn(seconds: float, block_seconds: float) -> int:
    fewest = 2 if block_seconds > SLOW_CALL_SECONDS else MIN_BLOCKS
    return min(max(round(seconds / block_seconds), fewest), MAX_BLOCKS)
