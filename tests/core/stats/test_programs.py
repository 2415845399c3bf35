import random

import pytest

from torchtrend.model.metrics import Trial
from torchtrend.stats.programs import covered, turn_seconds
from torchtrend.stats.rounds import change_in_paired_trials


def rounds(dice, before, after, count=6):
    """A machine that drifts by half, and hits both builds of a round alike."""
    weather = [dice.uniform(1, 1.5) for _ in range(count)]
    return [[Trial(one * w * dice.gauss(1, 0.005), 0) for w in weather] for one in (before, after)]


@pytest.mark.parametrize(
    ("metric", "before", "after", "verdict"),
    [
        ("step", 0.010, 0.011, "worse"),
        ("step", 0.010, 0.0102, "same"),
        ("step", 0.010, 0.005, "better"),
        ("import", 2.0, 3.0, "worse"),
        ("import", 0.0, 0.05, "same"),
    ],
)
def test_a_change_counts_from_its_floor_however_the_machine_drifts(metric, before, after, verdict):
    found = change_in_paired_trials(metric, *rounds(random.Random(1), before, after), 0.05, False)
    assert found.verdict == verdict and found.low <= found.added <= found.high


def test_a_few_rounds_never_show_a_change():
    dice = random.Random(2)
    assert change_in_paired_trials("step", *rounds(dice, 1, 2, count=2), 0.05, False) is None
    assert (
        change_in_paired_trials("step", *rounds(dice, 1, 2, count=5), 0.05, False).verdict
        == "unsure"
    )


def test_a_cost_in_every_tenth_turn_counts_and_one_stall_does_not():
    turns = {"plain": [1.0] * 120, "tenth": ([1.0] * 9 + [11.0]) * 12}
    turns["stalled"] = [50.0] + [1.0] * 130
    seconds = turn_seconds(turns)
    assert seconds["tenth"] / seconds["plain"] == pytest.approx(2)
    assert seconds["stalled"] / seconds["plain"] == pytest.approx(1)


def test_imports_that_overlap_count_once():
    assert covered([(1, 3), (2, 4), (2, 3), (6, 9), (10, 11)], until=7) == 4
