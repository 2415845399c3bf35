"""Seeded stretches of calls, on a machine that drifts and is interrupted."""

import math
import random

import pytest

from torchtrend.stats import schedule
from torchtrend.stats.cycles import cycle_length, looks_uneven


def stretch(cost, seed, calls=600):
    dice, weather = random.Random(seed), 1.0
    for call in range(calls):
        weather = dice.uniform(1, 1.4) if dice.random() < 0.01 else weather
        interrupt = dice.uniform(0, 2) if dice.random() < 0.01 else 0
        yield cost(call, dice) * weather * math.exp(dice.gauss(0, 0.04)) + interrupt


@pytest.mark.parametrize(("period", "times"), [(2, 2), (3, 1.6), (10, 11), (10, 2.5), (64, 30)])
def test_a_cost_that_comes_in_a_rhythm_is_found(period, times):
    for seed in range(10):
        seconds = list(stretch(lambda call, _: times if call % period == 1 else 1, seed))
        assert looks_uneven(seconds) and cycle_length(seconds) % period == 0


def test_a_cost_that_comes_at_random_gets_blocks_that_hold_several():
    for seed in range(10):
        seconds = list(stretch(lambda _, dice: 20 if dice.random() < 0.05 else 1, seed))
        assert looks_uneven(seconds) and cycle_length(seconds) >= 80


def test_the_machines_own_slow_moments_make_no_cycle():
    assert {cycle_length(list(stretch(lambda *_: 1, seed))) for seed in range(200)} == {1}
    assert cycle_length(list(stretch(lambda call, _: 9 if 50 < call < 70 else 1, 0))) == 1


def test_blocks_hold_whole_cycles_of_their_build():
    plan = schedule.plan_turns({"a": 1e-3, "b": 1e-3, "c": 1e-3}, 0.1, "cpu", {"b": 10, "c": 4})
    assert plan.calls == {"a": 10, "b": 10, "c": 12}
