from dataclasses import replace

import pytest

from torchtrend.diagnosis.causes import Profiles
from torchtrend.diagnosis.programs import explain, slower_part
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.programs import ProgramRun


def slower(seconds, imports, step):
    """From 4 s, with 2 s of imports and a hundred steps of 10 ms."""

    def change(metric, before, after):
        added = after - before
        return Change(metric, "", before, after, "unsure", added / 2, added * 2, 1, 6)

    found = Comparison("program", "program", "a", "b", "slower", baseline_seconds=4.0)
    metrics = [change("import", 2.0, imports), change("step", 0.01, step)]
    return replace(
        found, candidate_seconds=seconds, metrics=metrics, program=ProgramRun("", "optimizer", 100)
    )


@pytest.mark.parametrize(
    ("found", "part"),
    [
        (slower(4.4, 2.3, 0.01), "imports"),
        (slower(4.4, 2.0, 0.014), "steps"),
        (slower(6.0, 2.0, 0.01), "whole"),
        (slower(4.3, 2.1, 0.01), "unknown"),
    ],
)
def test_the_part_that_holds_the_change_is_the_one_profiled(found, part):
    assert slower_part(found) == part


def test_an_op_is_named_only_where_whole_profiles_agree():
    def profile(**seconds):
        return Profile([OpSample(op, "", None, 1, one) for op, one in seconds.items()], 5.0)

    clear = profile(sort=0.5, mm=0.5), profile(sort=2.5, mm=0.5)
    other = profile(sort=0.5, mm=0.5), profile(sort=0.5, mm=2.5)
    found = slower(6.0, 2.0, 0.01)
    assert explain(found, Profiles([clear] * 3)).blamed_op == "sort"
    assert explain(found, Profiles([clear, clear, other])).cause.startswith("No cause is known")


@pytest.mark.parametrize(("stopped", "steps"), [(False, 100), (True, 1)])
def test_ops_are_in_the_time_of_the_case_and_the_cause_in_that_of_a_step(stopped, steps):
    pair = tuple(Profile([OpSample("sort", "", None, 1, one)], one) for one in (0.01, 0.014))
    found = replace(slower(4.4, 2.0, 0.014), program=ProgramRun("", "optimizer", 100, stopped))
    explained = explain(found, Profiles([pair] * 3))
    assert explained.ops[0].added_seconds == pytest.approx(0.004 * steps)
    assert explained.cause == "sort: 10.0 ms → 14.0 ms. Those are the times of one step."
