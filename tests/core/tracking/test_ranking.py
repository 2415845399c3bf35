from torchtrend.model.deltas import Delta
from torchtrend.tracking.ranking import rank_builds


def test_noise_picks_no_winner_and_a_build_in_which_cases_fail_is_not_the_best():
    noisy = {1: Delta(0, "same", 1.04), 2: Delta(1, "same", 1.02)}
    assert rank_builds([0, 1, 2], [noisy], 2).best == 2
    gaining = {1: Delta(0, "same", 1), 2: Delta(1, "faster", 0.5)}
    found = rank_builds([0, 1, 2], [gaining, {2: Delta(1, "broken")}], 2)
    assert (found.best, found.ratios) == (1, {0: 2, 1: 2, 2: 1})


def test_a_case_that_runs_nowhere_does_not_favour_the_oldest_build():
    gaining = {1: Delta(0, "faster", 0.5), 2: Delta(1, "faster", 0.5)}
    assert (
        rank_builds([0, 1, 2], [gaining, {1: Delta(0, "fails"), 2: Delta(1, "fails")}], 2).best == 2
    )


def test_no_build_is_the_best_where_an_unsure_delta_could_decide_it():
    steady = [{1: Delta(0, "same", 1)}] * 9
    assert rank_builds([0, 1], [*steady, {1: Delta(0, "unsure", 15)}], 1).best is None
    assert rank_builds([0, 1], [*steady, {1: Delta(0, "unsure", 1.04)}], 1).best == 1
    assert rank_builds([0, 1], [{1: Delta(0, "unsure", 1)}], 1).best is None


def test_two_builds_that_were_measured_together_keep_that_ratio_whatever_the_steps_say():
    steps = [{1: Delta(0, "faster", 0.8), 2: Delta(1, "same", 1.04), 3: Delta(2, "faster", 0.5)}]
    for direct in [(0, 2, 1.25), (2, 0, 0.8)]:
        ratios = rank_builds([0, 1, 2, 3], steps, 2, direct).ratios
        assert [round(ratios[at] / ratios[0], 3) for at in (1, 2, 3)] == [0.8, 1.25, 0.625]
