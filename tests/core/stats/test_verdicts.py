"""The stopping rule on seeded noise, looked at after every round as a run does."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.samples import timed
from torchtrend import formatting
from torchtrend.stats import estimates
from torchtrend.stats.estimates import Estimate, estimate
from torchtrend.stats.verdicts import (
    MAX_ROUNDS,
    judge_rounds,
    rounds_to_decide,
    why_unsure,
)


def heavy_tails(dice, round):
    return 0.012 * dice.gauss(0, 1) / math.sqrt(dice.gammavariate(1.5, 1 / 1.5))  # Student's t(3)


def two_kinds_of_process(share):
    def noise(dice, round):
        return math.log(3) * ((dice.random() < share) - (dice.random() < share)) + dice.gauss(
            0, 0.01
        )

    return noise


NOISES = {
    "calm": lambda dice, round: dice.gauss(0, 0.02),
    "heavy tails": heavy_tails,
    "drifting spread": lambda dice, round: dice.gauss(0, 0.02 * (1 + math.sin(round / 2) * 0.7)),
    "one process in thirty slow": two_kinds_of_process(1 / 30),
    "loud": lambda dice, round: dice.gauss(0, 0.1),
    "one process in four slow": two_kinds_of_process(1 / 4),
}
DECIDABLE = list(NOISES)[:4]


def trial(dice, noise, ratio):
    values = []
    for round in range(MAX_ROUNDS):
        values.append(math.log(ratio) + NOISES[noise](dice, round))
        verdict = judge_rounds(found := estimate(values), 0.05)
        if verdict != "unsure":
            break
    return verdict, found


def trials(noise, ratio, count):
    return [trial(random.Random(seed), noise, ratio) for seed in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_equal_builds_raise_at_most_one_alarm_in_a_thousand_and_intervals_hold(noise):
    results = list(trials(noise, 1.0, 3000))
    verdicts = Counter(verdict for verdict, _ in results)
    assert verdicts["worse"] + verdicts["better"] <= 3
    assert sum(found.low <= 0 <= found.high for _, found in results) >= 3000 * estimates.LEVEL
    assert noise not in DECIDABLE or verdicts["same"] >= 2700


@pytest.mark.parametrize("noise", DECIDABLE)
@pytest.mark.parametrize(("ratio", "at_least"), [(1.1, 0.95), (1.2, 0.995)])
def test_a_planted_slowdown_is_found(noise, ratio, at_least):
    assert sum(verdict == "worse" for verdict, _ in trials(noise, ratio, 600)) >= 600 * at_least


@pytest.mark.parametrize("noise", DECIDABLE)
@pytest.mark.parametrize(("ratio", "at_most"), [(1.075, 0.02), (1.1, 0.005)])
def test_a_planted_slowdown_is_seldom_called_same(noise, ratio, at_most):
    assert sum(verdict == "same" for verdict, _ in trials(noise, ratio, 600)) <= 600 * at_most


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=MAX_ROUNDS))
def test_swapping_the_builds_mirrors_the_verdict(values):
    mirror = {"worse": "better", "better": "worse", "same": "same", "unsure": "unsure"}
    swapped = estimate([-value for value in values])
    assert judge_rounds(swapped, 0.05) == mirror[judge_rounds(estimate(values), 0.05)]


def test_a_sure_but_small_change_is_same_until_the_threshold_is_lowered():
    found = Estimate(math.log(1.03), 0.0005, 8)
    assert (judge_rounds(found, 0.05), judge_rounds(found, 0.02)) == ("same", "worse")


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (Estimate(2.0, 0.001, 5), "5 of the 6 rounds"),
        (Estimate(2.0, 0.001, 5), "It is at least 7.35x slower. More rounds may settle it"),
        (Estimate(2.0, 0.001, 2), "That rules out nothing."),
        (Estimate(0.047, 0.008, 20), "too close to the 5 % threshold"),
        (Estimate(0.0, 0.05, 20), "Too noisy"),
        (Estimate(0.0, 0.05, 40), "A quieter machine, or a threshold of 12 %, would settle it."),
        (
            Estimate(0.0, 0.05, 20),
            "It is at most 17 % slower.",
        ),
    ],
)
def test_unsure_comes_with_its_reason(found, reason):
    assert judge_rounds(found, 0.05) == "unsure"
    bounds = estimates.ratio_bounds(found.centre, found.radius)
    unsure = timed("unsure", math.exp(found.centre), *bounds, unsettled=why_unsure(found, 0.05))
    unsure.changes["time"] = replace(unsure.time, trials=found.rounds)
    assert reason in formatting.reason(unsure)


def test_same_has_room_for_a_change_just_under_the_threshold_unless_it_is_strict():
    found = Estimate(0.045, 0.002, 20)
    assert (judge_rounds(found, 0.05), judge_rounds(found, 0.05, strict_same=True)) == (
        "same",
        "unsure",
    )


def test_no_number_of_rounds_is_promised_for_a_hopeless_case():
    assert rounds_to_decide(Estimate(0.0, 0.1, 20), 0.05) is None


@pytest.mark.parametrize("level", [0.95, 0.99, 0.999])
def test_the_t_quantile_is_scipys(level):
    for degrees in [*range(1, 41), 1.01, 2.5, 17.3, 200]:
        expected = stats.t.ppf((1 + level) / 2, degrees)
        assert estimates.t_quantile(degrees, level) == pytest.approx(expected, rel=1e-9)
