import random
from dataclasses import replace

import pytest

from tests.support.samples import change, comparison
from torchtrend import formatting
from torchtrend.diagnosis import causes, profiles
from torchtrend.diagnosis.profiles import Profiles, agree_on_an_op
from torchtrend.model.causes import UnknownCause
from torchtrend.model.changes import Change
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.programs import ProgramRun


def profile(weather=1.0, python=0.0, **ops):
    samples = [OpSample(op, "[8]", None, 1, seconds * weather) for op, seconds in ops.items()]
    return Profile(samples, (sum(ops.values()) + python) * weather, python * weather)


def slower(before, after, verdict="worse"):
    return comparison(change("time", verdict, before, after))


def explain(found, taken):
    return causes.explain(found, None, None, taken)


def needs_more_pairs(found, pairs):
    return profiles.needs_more_pairs(found, found.time, pairs)


def test_a_small_change_is_found_beside_a_large_op_that_the_weather_moves():
    dice = random.Random(0)
    pairs = [
        (profile(weather, mm=0.015, exp=0.001), profile(weather * 1.01, mm=0.015, exp=0.003))
        for weather in (dice.uniform(1, 2) for _ in range(5))
    ]
    pairs[2] = pairs[2][0], profile(3, mm=0.015, exp=0.003)  # the one that a neighbour spoilt
    found = explain(slower(0.016, 0.018), Profiles(pairs))
    assert [op.op for op in found.diagnosis.ops] == ["exp", "mm"]
    assert found.diagnosis.ops[0].added_seconds == pytest.approx(0.002, rel=0.3)
    assert formatting.cause(found).startswith("exp on [8]: ")


def test_ops_that_came_and_went_are_marked_and_the_rest_is_left_unexplained():
    pairs = [(profile(old=0.001), profile(python=0.001, new=0.003))] * 3
    found = explain(slower(0.001, 0.004), Profiles(pairs))
    assert [(op.op, op.change) for op in found.diagnosis.ops] == [
        ("new", "appeared"),
        ("old", "vanished"),
    ]
    assert found.diagnosis.unexplained_seconds == pytest.approx(0.001)
    assert formatting.cause(found) == "new on [8] is new: 3.00 ms, 75 % of the time added."


def test_many_small_changes_name_no_op():
    ops = [f"op{n}" for n in range(30)]
    pairs = [(profile(**dict.fromkeys(ops, 1e-3)), profile(**dict.fromkeys(ops, 2e-3)))] * 3
    found = explain(slower(0.03, 0.06), Profiles(pairs))
    assert (formatting.cause(found), len(found.diagnosis.ops)) == (
        "The time is spread over many ops.",
        20,
    )


def test_the_profilers_own_cost_does_not_make_an_op_longer_than_its_case():
    inflated = [Profile([OpSample("add", "", None, 1, 5 * s)], s) for s in (1e-6, 2e-6)]
    (op,) = explain(slower(1e-6, 2e-6), Profiles([tuple(inflated)] * 3)).diagnosis.ops
    assert (op.baseline_seconds, op.candidate_seconds) == pytest.approx((1e-6, 2e-6))


def test_profiling_goes_on_while_the_first_place_is_in_doubt():
    exp_first, mm_first = ((profile(mm=9, exp=1), profile(mm=mm, exp=2)) for mm in (9, 11))
    assert agree_on_an_op([exp_first] * 3, on_device=False)
    assert not agree_on_an_op([exp_first, mm_first, exp_first, exp_first], on_device=False)
    assert agree_on_an_op([exp_first, mm_first, *[exp_first] * 3], on_device=False)


def test_profiling_goes_on_while_spoilt_profiles_look_like_overhead():
    spoilt, sound = ((profile(div=before), profile(div=5e-4)) for before in (4e-4, 6e-5))
    assert needs_more_pairs(slower(6e-5, 5e-4), [spoilt, spoilt, sound])
    assert not needs_more_pairs(slower(6e-5, 5e-4), [spoilt, spoilt, *[sound] * 3])


def placed(*rows):
    """Each row is an op, its line, its milliseconds, and perhaps its module."""
    ops = [OpSample(op, "[8]", None, 1, ms / 1e3, {}, line, *more) for op, line, ms, *more in rows]
    return Profile(ops, sum(op.host_seconds for op in ops))


def test_the_line_that_added_the_time_is_named_and_not_the_one_that_takes_most():
    before = placed(("exp", "a.py:1", 9, "Net.stem"), ("exp", "a.py:7", 1, "Net.head"))
    after = placed(("exp", "a.py:1", 9, "Net.stem"), ("exp", "a.py:7", 6, "Net.head"))
    found = explain(slower(0.010, 0.015), Profiles([(before, after)] * 3))
    assert formatting.cause(found) == "exp on [8]: 10.0 ms → 15.0 ms, at a.py:7 in Net.head."
    assert found.diagnosis.ops[0].share == pytest.approx(1)


def test_a_loss_that_several_lines_and_layers_share_is_not_pinned_on_one():
    def both(ms):
        return placed(("exp", "a.py:1", ms, "Net.0.mlp"), ("exp", "a.py:2", ms, "Net.1.mlp"))

    found = explain(slower(0.002, 0.004), Profiles([(both(1), both(2))] * 3))
    assert formatting.cause(found).endswith("at a.py:1 and 1 other line in Net.*.mlp.")


def test_lines_that_an_edit_has_moved_are_all_named():
    before = placed(("exp", "a.py:1", 9), ("exp", "a.py:7", 1))
    after = placed(("exp", "a.py:2", 9), ("exp", "a.py:8", 3))
    (op,) = explain(slower(0.010, 0.012), Profiles([(before, after)] * 3)).diagnosis.ops
    assert {op.source, *op.other_sources} == {"a.py:2", "a.py:8"}


def test_only_time_that_the_profile_shows_between_ops_is_called_overhead():
    shown = explain(
        slower(1e-3, 2e-3), Profiles([(profile(add=1e-3), profile(python=1e-3, add=1e-3))] * 3)
    )
    assert formatting.cause(shown).startswith("1.00 ms is outside any op (Python overhead")
    unseen = profile(add=1e-3), profile(add=1e-3)
    only_unprofiled = profile(add=1e-3), replace(profile(add=1e-3), plain_seconds=2e-3)
    for pair in (unseen, only_unprofiled):
        found = explain(slower(1e-3, 2e-3), Profiles([pair] * 3))
        assert formatting.cause(found) == "1.00 ms is not explained by the profile."


def test_an_op_adds_more_than_its_case_lost_only_beside_a_gain_that_is_named():
    rough = explain(
        slower(0.010, 0.012),
        Profiles([(profile(exp=0.002, mm=0.008), profile(exp=0.008, mm=0.0078))] * 3),
    )
    assert rough.diagnosis.ops[0].added_seconds == pytest.approx(0.002)
    gained = explain(
        slower(0.010, 0.012),
        Profiles([(profile(exp=0.002, mm=0.008), profile(exp=0.008, mm=0.004))] * 3),
    )
    assert (
        formatting.cause(gained)
        == "exp on [8]: 2.00 ms → 8.00 ms; mm took 4.00 ms less, which hides part of that."
    )


def test_a_renamed_op_is_set_against_its_old_name():
    before = placed(("aten::norm", None, 5), ("aten::sinh", None, 1))
    after = placed(("aten::linalg_vector_norm", None, 5.1), ("aten::sinh", None, 3))
    found = explain(slower(0.006, 0.0081), Profiles([(before, after)] * 7))
    assert found.blamed_op == "aten::sinh" and "norm" not in formatting.cause(found)
    assert [(op.change, op.replaces) for op in found.diagnosis.ops] == [
        (None, None),
        (None, "aten::norm"),
    ]


def test_a_second_op_is_named_only_on_more_evidence():
    pair = profile(exp=0.001, mm=0.001), profile(exp=0.004, mm=0.002)
    assert needs_more_pairs(slower(0.002, 0.006), [pair] * 3)
    named = [explain(slower(0.002, 0.006), Profiles([pair] * n)).cause.ops for n in (3, 7)]
    assert [[op.op for op in ops] for ops in named] == [["exp"], ["exp", "mm"]]


SAME = slower(0.010, 0.010, "same")
HIDING = (
    placed(("exp", "a.py:1", 1), ("mm", "a.py:2", 9)),
    placed(("exp", "a.py:1", 4), ("mm", "a.py:2", 6)),
)


def test_a_loss_that_a_gain_hides_is_shown_once_a_second_pair_of_processes_has_it_too():
    once = Profiles([HIDING] * 3)
    found = explain(SAME, once.with_repeat(once))
    said = "A gain hides a loss. exp on [8]: 1.00 ms → 4.00 ms, at a.py:1; mm took 3.00 ms less."
    assert (formatting.hidden_loss(found), found.losing_op.op, found.regressed) == (
        said,
        "exp",
        False,
    )
    level = Profiles([(HIDING[0], HIDING[0])] * 3)
    for taken in (
        once,
        once.with_repeat(level),
        once.with_repeat(Profiles(missing=UnknownCause("no_memory"))),
    ):
        assert explain(SAME, taken) == SAME


def test_work_that_passes_to_another_op_on_its_line_is_no_hidden_loss():
    once = Profiles([(placed(("addmm", "a.py:1", 10)), placed(("matmul", "a.py:1", 10)))] * 3)
    assert explain(SAME, once.with_repeat(once)) == SAME


def test_a_machine_that_changes_speed_within_each_pair_hides_no_modest_change():
    rest = {f"op{n}": 0.001 for n in range(8)}
    pairs = [
        (profile(amax=0.02, **rest), profile(weather, amax=0.024, **rest))
        for weather in (0.7, 1.3, 0.8, 1, 0.75, 1.2, 1.1)
    ]
    found = explain(slower(0.028, 0.032), Profiles(pairs))
    assert (found.blamed_op, found.diagnosis.ops[0].share) == ("amax", pytest.approx(1))


def test_an_op_that_too_few_profiles_show_has_neither_blame_nor_a_share():
    shown, unseen = ((profile(exp=0.001), profile(exp=after)) for after in (0.002, 0.0009))
    for pairs in ([shown], [shown] * 3 + [unseen] * 2):
        found = explain(slower(0.001, 0.002), Profiles(pairs))
        assert formatting.cause(found).startswith("No cause is known") and not any(
            op.share for op in found.diagnosis.ops
        )


def test_a_programs_slower_kernel_is_blamed_and_not_the_op_that_waits_for_it():
    def step(kernel):
        topk = OpSample("topk", "", None, 1, 1e-5, {"radix": kernel}, "a\x1b[2J\n.py:1")
        return Profile([topk, OpSample("item", "", None, 1, kernel)], kernel)

    found = replace(slower(0.001, 0.003), program=ProgramRun("python train.py"))
    cause = formatting.cause(explain(found, Profiles([(step(0.001), step(0.003))] * 3)))
    assert cause == "topk: 1.00 ms → 3.00 ms, at a .py:1."


SLOWER_SORT = Profiles([(profile(sort=0.001), profile(sort=0.003))] * 3)


@pytest.mark.thorough
def test_a_case_that_is_slower_and_also_leaks_keeps_its_op():
    leak = Change("memory_growth", 0, 2**20, "worse", 2**19, 2**21, 4096, 3)
    found = explain(comparison(leak, slower(0.001, 0.003).time), SLOWER_SORT)
    assert (found.blamed_op, found.losing_op.op) == ("sort", "sort")
    assert formatting.cause(found).startswith("It leaks, which may be why it is slower. sort")


def test_an_unsure_case_that_is_wholly_above_the_threshold_gets_its_cause():
    found = explain(comparison(change("time", "unsure", 0.001, 0.003, 2, 4)), SLOWER_SORT)
    assert (found.harms, found.blamed_op) == (["slower"], "sort")
