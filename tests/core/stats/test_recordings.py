"""The stopping rule on rounds of real torch against itself, drawn again in a seeded order.

benchmarks/record.py made the recordings, on the machine that docs/method.md describes.
"""

import json
import math
import random
from collections import Counter
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import pytest

from torchtrend.stats.estimates import estimate, typical_spread
from torchtrend.stats.verdicts import MAX_ROUNDS, judge_rounds

pytestmark = pytest.mark.parametrize("lends", [False, True])


def replay(name, ratio=1.0, lends=False):
    """Endless functions, each of which measures one statement afresh and gives the verdict."""
    dice = random.Random(0)
    recorded = json.loads((Path(__file__).with_name("recordings") / f"{name}.json").read_text())

    # The first two rounds of a job are of two imports.
    firsts = [(one[0], other[0]) for pairs in recorded.values() for one, other in pairwise(pairs)]
    spread = typical_spread([value / 1e4 for value in two] for two in firsts) if lends else None

    def verdict(pairs):
        values = []
        for pair in dice.choices(pairs, k=MAX_ROUNDS // 2):
            sign = dice.choice([-1, 1])  # the builds are the same, so either may be the baseline
            for value in pair:
                values.append(math.log(ratio) + sign * value / 1e4)
                verdict = judge_rounds(estimate(values, spread), 0.05)
                if verdict != "unsure":
                    return verdict
        return "unsure"

    # A statement comes as often as it was recorded: a handful of rounds makes no distribution.
    while True:
        (pairs,) = dice.choices(list(recorded.values()), list(map(len, recorded.values())))
        yield partial(verdict, pairs)


@pytest.mark.parametrize("name", ["alone", "beside_a_neighbour"])
def test_five_thousand_verdicts_raise_few_alarms_and_a_check_confirms_none(name, lends):
    verdicts, confirmed = Counter(), 0
    for measure in islice(replay(name, lends=lends), 5000):
        verdicts[first := measure()] += 1
        confirmed += first == "worse" and measure() == "worse"
    assert verdicts["worse"] + verdicts["better"] <= 5 and confirmed == 0


@pytest.mark.parametrize(("ratio", "verdict", "share"), [(1, "same", 0.9), (1.1, "worse", 0.95)])
def test_the_right_verdict_is_reached(ratio, verdict, share, lends):
    verdicts = Counter(measure() for measure in islice(replay("alone", ratio, lends), 600))
    assert verdicts[verdict] >= 600 * share


@pytest.mark.parametrize(("ratio", "share"), [(1.075, 0.02), (1.1, 0.005)])
def test_a_slowdown_is_seldom_called_same(ratio, share, lends):
    verdicts = Counter(measure() for measure in islice(replay("alone", ratio, lends), 3000))
    assert verdicts["same"] <= 3000 * share
