import random

import pytest

from torchtrend.diagnosis.causes import Profiles, explain, needs_more_pairs, settled
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.report import Comparison


def profile(weather=1.0, python=0.0, **ops):
    samples = [OpSample(op, "[8]", None, 1, seconds * weather) for op, seconds in ops.items()]
    return Profile(samples, (sum(ops.values()) + python) * weather)


def slower(before, after):
    times = {"baseline_seconds": before, "candidate_seconds": after}
    return Comparison("case", "case", "a", "b", "slower", after / before, **times)


def test_a_small_change_is_found_beside_a_large_op_that_the_weather_moves():
    dice = random.Random(0)
    pairs = [
        (profile(weather, mm=0.015, exp=0.001), profile(weather * 1.01, mm=0.015, exp=0.003))
        for weather in (dice.uniform(1, 2) for _ in range(5))
    ]
    pairs[2] = pairs[2][0], profile(3, mm=0.015, exp=0.003)  # the one that a neighbour spoilt
    found = explain(slower(0.016, 0.018), Profiles(pairs))
    assert [op.op for op in found.ops] == ["exp", "mm"]
    assert found.ops[0].added_seconds == pytest.approx(0.002, rel=0.3)
    assert found.cause.startswith("exp on [8]: ")


def test_ops_that_came_and_went_are_marked_and_the_rest_is_left_unexplained():
    pairs = [(profile(old=0.001), profile(python=0.001, new=0.003))] * 3
    found = explain(slower(0.001, 0.004), Profiles(pairs))
    assert [(op.op, op.change) for op in found.ops] == [("new", "appeared"), ("old", "vanished")]
    assert found.unexplained_seconds == pytest.approx(0.001)
    assert found.cause == "new on [8] is new: 3.00 ms."


def test_many_small_changes_name_no_op():
    ops = [f"op{n}" for n in range(30)]
    pairs = [(profile(**dict.fromkeys(ops, 1e-3)), profile(**dict.fromkeys(ops, 2e-3)))] * 3
    found = explain(slower(0.03, 0.06), Profiles(pairs))
    assert (found.cause, len(found.ops)) == ("The time is spread over many ops.", 20)


def test_the_profilers_own_cost_does_not_make_an_op_longer_than_its_case():
    inflated = [Profile([OpSample("add", "", None, 1, 5 * s)], s) for s in (1e-6, 2e-6)]
    (op,) = explain(slower(1e-6, 2e-6), Profiles([tuple(inflated)] * 3)).ops
    assert (op.baseline_seconds, op.candidate_seconds) == pytest.approx((1e-6, 2e-6))


def test_profiling_goes_on_while_the_first_place_is_in_doubt():
    exp_first, mm_first = ((profile(mm=9, exp=1), profile(mm=mm, exp=2)) for mm in (9, 11))
    assert settled([exp_first] * 3, on_device=False)
    assert not settled([exp_first, mm_first, exp_first, exp_first], on_device=False)
    assert settled([exp_first, mm_first, *[exp_first] * 3], on_device=False)


def test_profiling_goes_on_while_spoilt_profiles_look_like_overhead():
    spoilt, sound = ((profile(div=before), profile(div=5e-4)) for before in (4e-4, 6e-5))
    assert needs_more_pairs(slower(6e-5, 5e-4), [spoilt, spoilt, sound])
    assert not needs_more_pairs(slower(6e-5, 5e-4), [spoilt, spoilt, *[sound] * 3])
