import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import change, comparison, failed, timed
from torchtrend.model.programs import ProgramRun
from torchtrend.tracking.bisection import bracket, followed, next_place, outcome, several_steps


def measured(verdict, ratio, spread=1.01):
    return timed(verdict, ratio, ratio / spread, ratio * spread)


@given(st.data(), st.integers(1, 60))
def test_the_first_bad_place_is_found_or_lies_among_the_skipped(data, last):
    first_bad = data.draw(st.integers(1, last))
    broken, ready = (data.draw(st.sets(st.integers(1, 60))) for _ in range(2))
    outcomes = {last: "bad"}
    while (at := next_place(outcomes, ready)) is not None:
        outcomes[at] = "skipped" if at in broken else "bad" if at >= first_bad else "good"
    good, bad = bracket(outcomes)
    assert good < first_bad <= bad and set(range(good + 1, bad)) <= broken
    assert broken or len(outcomes) <= 2 + math.log(last, 4 / 3)


def test_an_environment_that_exists_is_preferred_near_the_middle_only():
    assert [next_place({20: "bad"}, ready) for ready in ([], [7], [2])] == [10, 7, 10]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (measured("worse", 9), "bad"),
        (measured("worse", 1.2), "good"),
        (measured("better", 0.5), "good"),
        (measured("unsure", 1, spread=1.5), "good"),
        (measured("unsure", 3, spread=4), "skipped"),
        (failed(), "skipped"),
        (None, "skipped"),
    ],
)
def test_a_step_is_judged_by_its_share_of_the_slowdown(step, expected):
    assert outcome(step, measured("worse", 10)) == expected


@pytest.mark.parametrize(
    ("before", "after", "several"), [(1, 4, False), (1, 3.9, False), (1, 2, True), (1.4, 4, True)]
)
def test_several_steps_are_noticed_on_either_side(before, after, several):
    last_good = measured("same" if before == 1 else "worse", before)
    assert several_steps(last_good, measured("worse", after), measured("worse", 4)) is several


@pytest.mark.parametrize(
    ("metric", "kind"),
    [(None, "differs"), ("time", "slower"), ("step", "step"), ("peak_memory", "peak_memory")],
)
def test_a_programs_results_are_followed_unless_a_metric_is_asked_for(metric, kind):
    ends = comparison(
        change("time", "worse", 1, 2),
        change("peak_memory", "worse", 1e8, 2e8),
        change("step", "worse", 0.1, 0.2),
        program=ProgramRun("", "optimizer", 10),
        outputs="differ",
    )
    assert followed(ends, metric) == kind


@pytest.mark.parametrize(
    ("outputs", "expected"), [("differ", "bad"), ("agree", "good"), ("unchecked", "skipped")]
)
def test_other_results_are_followed_through_builds_that_were_timed(outputs, expected):
    time = change("time", "same", 1, 1)
    ends = comparison(time, outputs="differ")
    assert outcome(comparison(time, outputs=outputs), ends) == expected
    assert outcome(comparison(outputs=outputs), ends) == "skipped"
