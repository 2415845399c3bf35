import math
import random
from dataclasses import replace

import pytest

from tests.support.samples import record
from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure, Sample
from torchtrend.model.options import Options
from torchtrend.stats import needs, schedule
from torchtrend.stats.comparisons import compare
from torchtrend.stats.pairing import round_values
from torchtrend.stats.summary import summarize

CASE = Case("case")


def test_the_ratio_is_the_candidate_over_the_baseline_and_lies_in_its_interval():
    found = compare(CASE, record(0.001), record(0.00131, build="b"), 0.05)
    assert (found.time.verdict, found.time.trials) == ("worse", 6)
    assert found.low < found.ratio == pytest.approx(1.31) and found.ratio < found.high
    assert found.seconds[1] / found.seconds[0] == pytest.approx(found.ratio)


def test_a_machine_that_drifts_within_a_round_cancels():
    drift = [1.02**block for block in range(40)]
    before, after = Sample(0, 1, drift), Sample(0, 1, [1.1 * seconds for seconds in drift])
    assert math.exp(round_values([before], [after])[0]) == pytest.approx(1.1)


def test_blocks_taken_while_the_card_throttled_do_not_count():
    throttled = Sample(0, 1, [9.0, 9.0, 9.0, 1.0], disturbed=[0, 1, 2])
    assert round_values([Sample(0, 1, [1.0] * 4)], [throttled]) == {0: 0.0}
    assert (
        round_values([Sample(0, 1, [1.0] * 4)], [replace(throttled, disturbed=[0, 1, 2, 3])]) == {}
    )


def test_two_rounds_give_a_ratio_but_no_interval():
    found = compare(CASE, record(1.0, rounds=2), record(2.0, build="b", rounds=2), 0.05)
    assert (found.time.verdict, found.low, found.high) == ("unsure", None, None)
    assert found.ratio == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(("broken", "newly"), [("a", False), ("b", True)])
def test_a_case_newly_fails_only_where_the_baseline_ran(broken, newly):
    records = {build: record(1.0, build=build) for build in "ab"}
    records[broken].measurement.failure = Failure("error", "Boom", "Traceback")
    found = compare(CASE, records["a"], records["b"], 0.05)
    assert (found.time, found.newly_fails, found.regressed) == (None, newly, newly)
    assert formatting.error(found) == f"In {broken}: Boom\nTraceback"
    assert found.mirrored().newly_fails is not newly


def test_the_summary_is_a_geometric_mean():
    cases = [dict.fromkeys(range(4), math.log(ratio)) for ratio in (4, 1, 0.5)]
    found = summarize("a", "b", cases, left_out=2)
    assert (found.ratio, found.cases, found.left_out) == (pytest.approx(2 ** (1 / 3)), 3, 2)


def test_the_summarys_interval_allows_for_cases_that_share_a_slow_process():
    dice, held = random.Random(0), 0
    for _ in range(1000):
        shared = [dice.gauss(0, 0.02) for _ in range(12)]
        cases = [
            {round: shared[round] + dice.gauss(0, 0.02) for round in range(dice.choice([4, 6, 12]))}
            for _ in range(30)
        ]
        found = summarize("a", "b", cases, 0)
        held += found.low <= 1 <= found.high
    assert held >= 1000 * 0.95


def test_a_short_budget_goes_to_what_is_cheapest_to_decide():
    needs = {"slow": schedule.Need(2, 10), "far": schedule.Need(30, 1), "near": schedule.Need(2, 1)}
    assert schedule.choose(needs, 25) == ["near", "slow"]
    assert schedule.choose(needs, math.inf) == ["near", "slow", "far"]


def test_what_seems_to_have_moved_is_refined_before_what_is_cheap():
    needs = {"moved": schedule.Need(3, 5, moved=True), "cheap": schedule.Need(2, 1)}
    assert schedule.choose(needs, 16) == ["moved"]


def test_builds_make_equal_numbers_of_calls_unless_one_is_far_slower():
    calls = schedule.plan_turns({"a": 1e-5, "b": 1.3e-5, "c": 1e-3}, 0.02, "cpu").calls
    assert calls["a"] == calls["b"] > calls["c"] == 1


def test_blocks_go_on_while_they_scatter():
    assert schedule.steady([1.0, 1.002] * 4)
    assert not schedule.steady([1.0, 1.1] * 4)


def test_the_two_times_give_the_ratio_whatever_the_weather():
    dice = random.Random(0)
    before = [dice.uniform(1, 3) for _ in range(12)]
    after = [seconds * dice.uniform(1.1, 1.6) for seconds in before[:9]]
    found = compare(CASE, record(before), record(after, build="b"), 0.05)
    assert found.seconds[1] / found.seconds[0] == pytest.approx(found.ratio)


def test_builds_that_were_timed_in_different_groups_are_not_paired():
    one, other = Sample(0, 1, [1.0] * 4), Sample(0, 1, [2.0] * 4, group=1)
    assert round_values([one], [other]) == {}
    apart = round_values([replace(one, alone=True)], [replace(other, alone=True)])
    assert apart == {0: pytest.approx(math.log(2))}


def test_the_pairs_that_have_met_least_share_the_memory_next():
    met = {("a", "b"): 2, ("b", "c"): 1, ("c", "d"): 2}
    assert schedule.groups("abcd", met, 2) == [["b", "c"]]
    assert schedule.groups("abcd", met | {("b", "c"): 3}, 2) == [["a", "b"], ["c", "d"]]


def test_each_set_up_of_a_round_counts_once_and_an_odd_one_not_at_all():
    one = Sample(0, 1, [1.0] * 12, new_setups=[2, 4])
    other = replace(one, seconds=[1.0] * 2 + [1.1] * 2 + [3.0] * 8)
    assert round_values([one], [other]) == {0: pytest.approx(math.log(1.1))}


@pytest.mark.parametrize(("ratio", "moved"), [(1.3, False), (1.5, True)])
def test_a_screening_decides_changes_of_its_own_size_first(ratio, moved):
    records = {"a": record(1.0, rounds=2), "b": record(ratio, build="b", rounds=2)}
    need = needs.of_case(Case("case", screen=1.5), records, [("a", "b")], Options(), False)
    assert (need.rounds, need.moved) == (4, moved)


@pytest.mark.parametrize(("rounds", "harms"), [(4, []), (6, ["slower"])])
def test_a_case_in_doubt_is_slower_only_by_a_full_verdict(rounds, harms):
    old, new = record(1.0, rounds=rounds), record(8.0, build="b", rounds=rounds)
    new.measurement.doubt = "It never imported torch."
    assert compare(Case("case"), old, new, 0.05).harms == harms


def test_a_screening_settles_what_looks_large_however_noisy_it_is():
    records = {"a": record(1.0, rounds=4), "b": record([0.9, 3.0, 0.9, 3.0], build="b")}
    assert needs.of_case(Case("case", screen=1.5), records, [("a", "b")], Options(), False).moved


def test_of_many_builds_only_those_of_an_undecided_pair_need_rounds():
    records = {"a": record(1.0), "b": record(1.0, build="b")}
    records["c"] = record([1.0, 1.1] * 3, build="c")
    need = needs.of_case(CASE, records, [("a", "b"), ("b", "c")], Options(), False)
    assert (need.builds, need.is_harmless) == ({"b", "c"}, False)


@pytest.mark.parametrize(("spread", "verdict"), [(None, "unsure"), (0.01, "same"), (0.1, "unsure")])
def test_a_calm_job_lets_a_case_be_the_same_after_three_rounds(spread, verdict):
    old, new = record([1.0] * 3), record([0.99, 1.0, 1.01], build="b")
    old.measurement.lent_spread = spread
    assert compare(CASE, old, new, 0.05).time.verdict == verdict
