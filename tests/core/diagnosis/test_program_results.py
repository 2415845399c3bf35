"""The judge of a program's values, on made-up runs."""

import pytest

from torchtrend.diagnosis.program_results import Controls, Judge
from torchtrend.model.observed import Followed, Observation
from torchtrend.model.results import Difference

STEPS = range(1, 41)
UNIT = 1e-7


def reference(kind="output", may_drift=False):
    return {
        ("0", str(step)): Observation(kind, "Net", "train.py:9", step, True, may_drift)
        for step in STEPS
    }


def run(size_at, dtype="float32", share=1.0, nudged=("float32",)):
    def found(size):
        return {"": Difference("values", 1.0, 2.0, size, share, dtype)} if size else {}

    return Followed({("0", str(s)): found(size_at(s)) for s in STEPS}, nudged_dtypes=list(nudged))


def first_step(candidate, kind="output", **controls):
    controls = Controls(**{"nudged": run(lambda _: UNIT)} | controls)
    excesses = Judge(reference(kind), candidate).excesses(controls)
    return next((excess.seen.step for excess in excesses if not excess.is_chance), None)


def test_another_order_of_summing_is_round_off_and_tf32_is_not():
    assert first_step(run(lambda _: 30 * UNIT)) is None
    assert first_step(run(lambda _: 3e-4)) == 1


def test_a_change_is_found_at_the_step_where_it_begins():
    assert first_step(run(lambda step: 1e-3 if step >= 25 else UNIT)) == 25


def test_a_program_that_amplifies_round_off_is_allowed_more():
    assert first_step(run(lambda _: 1e-3), nudged=run(lambda _: 1e-4)) is None


def test_round_off_may_jump_sooner_in_the_candidate_than_in_the_control():
    def jumping_at(first):
        return run(lambda step: 0.1 if step >= first else UNIT)

    assert first_step(jumping_at(15), nudged=jumping_at(30)) is None
    assert first_step(jumping_at(2), nudged=jumping_at(30)) == 2


def test_bfloat16_gets_a_narrow_margin():
    control = run(lambda _: 4e-3, "bfloat16", nudged=["bfloat16"])
    assert first_step(run(lambda _: 8e-3, "bfloat16"), nudged=control) is None
    assert first_step(run(lambda _: 0.05, "bfloat16"), nudged=control) == 1


@pytest.mark.parametrize(
    ("kind", "share", "steps", "size", "expected"),
    [
        ("gradient", 1.0, {7, 30}, 1e-2, None),
        ("gradient", 1.0, {7, 8, 9}, 1e-2, 7),
        ("gradient", 1.0, {7}, 0.9, 7),
        ("output", 0.02, {7}, 1e-2, None),
        ("output", 1.0, {7}, 1e-2, 7),
    ],
)
def test_a_tie_that_falls_the_other_way_is_small_and_rare(kind, share, steps, size, expected):
    candidate = run(lambda step: size if step in steps else UNIT, share=share)
    assert first_step(candidate, kind) == expected


def test_a_value_that_the_baseline_does_not_repeat_is_no_result():
    slower, scatter = run(lambda _: 0.7), run(lambda _: 1e-3)
    assert first_step(slower, "value", repeat=scatter) is None
    assert not Judge(reference("value"), slower).has_differences(scatter)
    assert first_step(slower, "output", repeat=scatter) == 1


def test_other_seeds_excuse_only_a_difference_of_their_own_size():
    reseeded = run(lambda _: 0.3)
    assert first_step(run(lambda _: 0.35), reseeded=reseeded) is None
    assert first_step(run(lambda _: 1e-3), reseeded=reseeded) == 1


def test_a_new_nan_is_a_change_whatever_the_controls_do():
    candidate = run(lambda _: 0)
    candidate.differences["0", "3"][""] = Difference("not_finite", 1.0, float("nan"))
    judge, wild = Judge(reference(), candidate), run(lambda _: 1.5)
    check = judge.excesses(Controls(wild, wild, wild))[0].as_check(None)
    assert (check.verdict, check.step, check.candidate, check.size) == ("changed", 3, "nan", None)


def test_what_the_candidate_never_came_to_is_not_cleared():
    evaluation = Observation("output", "Net", "train.py:20", 40, False, False)
    assert Judge(reference(), run(lambda _: 0)).unmet() is None
    assert Judge(reference() | {("0", "end"): evaluation}, run(lambda _: 0)).unmet() == evaluation
    assert Judge(reference("value"), Followed()).unmet()


def test_a_control_that_is_wholly_elsewhere_clears_nothing():
    judge = Judge(reference(), run(lambda _: 0.5))
    assert judge.is_blind(run(lambda _: 0.6)) and not judge.is_blind(run(lambda _: UNIT))
