"""Screened tests are cleared only by the verdict on their mean."""

import pytest

from tests.support.samples import WOBBLE, record
from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.options import Options
from torchtrend.stats import needs, together
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide

CASE = Case("case", screen=1.5)
CALM, NOISY = WOBBLE, [1.0, 1.2, 0.8, 1.15, 0.85, 1.0]


def records(ratio, mean_ratios):
    """Return two rounds of a test in two builds, and the mean's rounds."""
    old, new = record(1.0, build="a", rounds=2), record(ratio, build="b", rounds=2)
    old.measurement.together = dict.fromkeys(range(len(mean_ratios)), 1.0)
    new.measurement.together = dict(enumerate(mean_ratios))
    return old, new


def times(factor):
    return [factor * wobble for wobble in WOBBLE]


@pytest.mark.parametrize(
    ("ratio", "mean_ratios", "answer", "needs_own_rounds", "mean_needs_rounds"),
    [
        (1.0, CALM, "safe", False, False),
        (0.9, times(0.9), "safe", False, False),
        (1.0, [], "unknown", False, True),
        (1.0, CALM[:2], "unknown", False, True),
        (1.0, NOISY, "unknown", False, True),
        (1.5, CALM, "unknown", True, False),
        (1.2, times(1.2)[:2], "unknown", True, True),
        (1.2, times(1.2), "unknown", True, False),
    ],
)
def test_a_test_is_cleared_by_its_screen_and_the_mean(
    ratio, mean_ratios, answer, needs_own_rounds, mean_needs_rounds
):
    old, new = records(ratio, mean_ratios)
    comparison = compare(CASE, old, new, 0.05)
    need = needs.of_case(CASE, {"a": old, "b": new}, [("a", "b")], Options(), False)
    assert decide("a", "b", [comparison], 1).answer == answer
    assert (bool(need), comparison.time.screened) == (needs_own_rounds, not needs_own_rounds)
    assert together.needs_rounds(comparison.together) == mean_needs_rounds


def test_the_answer_claims_the_screen_for_each_and_the_threshold_only_for_the_mean():
    comparison = compare(CASE, *records(1.0, CALM), 0.05)
    assert formatting.decision(decide("a", "b", [comparison] * 200, 200)) == (
        "Safe: Nothing is more than 50 % slower in b than in a, in 200 cases. "
        "Taken together, the 200 quick tests that were only screened are at most 1 % slower."
    )


def test_a_mean_that_got_faster_clears_nothing_the_other_way_round():
    comparison = compare(CASE, *records(0.88, times(0.88)), 0.05)
    assert decide("b", "a", [comparison.mirrored()], 1).answer == "unknown"


def test_the_mean_does_not_clear_a_flaky_test():
    old, new = records(1.0, CALM)
    new.measurement.doubt = "It failed once."
    assert decide("a", "b", [compare(CASE, old, new, 0.05)], 1).answer == "unknown"
