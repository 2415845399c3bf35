from dataclasses import replace

import pytest

from tests.support.samples import change, comparison
from torchtrend import formatting
from torchtrend.diagnosis.causes import change_to_profile, explain
from torchtrend.diagnosis.profiles import Profiles
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.programs import ProgramRun


def slower(seconds, imports, step):
    """From 4 s, with 2 s of imports and a hundred steps of 10 ms."""

    def part(metric, before, after):
        ratio = after / before
        return change(metric, "unsure", before, after, ratio**0.5, ratio**2, threshold=1)

    changes = (
        change("time", "worse", 4.0, seconds),
        part("import", 2.0, imports),
        part("step", 0.01, step),
    )
    return comparison(*changes, program=ProgramRun("", "optimizer", 100))


@pytest.mark.parametrize(
    ("found", "profiled", "cause"),
    [
        (slower(4.4, 2.3, 0.01), None, "import"),
        (slower(4.4, 2.0, 0.014), "step", None),
        (slower(6.0, 2.0, 0.01), "time", None),
        (slower(4.3, 2.1, 0.01), None, "unknown"),
    ],
)
def test_the_part_that_holds_the_change_is_the_one_profiled(found, profiled, cause):
    assert change_to_profile(found) == found.changes.get(profiled)
    assert getattr(explain(found, None, None).cause, "kind", None) == cause


def test_an_op_is_named_only_where_whole_profiles_agree():
    def profile(**seconds):
        return Profile([OpSample(op, "", None, 1, one) for op, one in seconds.items()], 5.0)

    clear = profile(sort=0.5, mm=0.5), profile(sort=2.5, mm=0.5)
    other = profile(sort=0.5, mm=0.5), profile(sort=1.5, mm=2.5)
    found = slower(6.0, 2.0, 0.01)
    assert explain(found, None, None, Profiles([clear] * 3)).blamed_op == "sort"
    assert (
        explain(found, None, None, Profiles([clear, clear, other])).cause.why == "profiles_disagree"
    )


@pytest.mark.parametrize(("stopped", "steps"), [(False, 100), (True, 1)])
def test_ops_are_in_the_time_of_the_case_and_the_cause_in_that_of_a_step(stopped, steps):
    pair = tuple(Profile([OpSample("sort", "", None, 1, one)], one) for one in (0.01, 0.014))
    found = replace(slower(4.4, 2.0, 0.014), program=ProgramRun("", "optimizer", 100, stopped))
    explained = explain(found, None, None, Profiles([pair] * 3))
    assert explained.diagnosis.ops[0].added_seconds == pytest.approx(0.004 * steps)
    assert (
        formatting.cause(explained) == "sort: 10.0 ms → 14.0 ms. Those are the times of one step."
    )
