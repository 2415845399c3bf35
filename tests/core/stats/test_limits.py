"""What decides of a program with steps: 10 ms each, after 3 s of start-up and with 400 MiB."""

import pytest

from tests.support.samples import WOBBLE, record
from torchtrend import formatting
from torchtrend.diagnosis.causes import change_to_profile, explain
from torchtrend.model.cases import Case
from torchtrend.model.metrics import Trial
from torchtrend.model.programs import Limit, Part, Program, ProgramRun, Wait
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide

MIB = 2**20
USUAL = {"step": 0.01, "import": 2.5, "first_step": 0.5, "outside_steps": 1.0}
USUAL |= {"peak_memory": 400 * MIB, "memory_growth": 0}


def side(build, steps, figures, **survey):
    figures = USUAL | figures
    seconds = steps * figures["step"] + sum(
        figures[m] for m in ("import", "first_step", "outside_steps")
    )
    measured = record(seconds, "program", build, **survey)
    measured.measurement.program = ProgramRun("python t.py", "optimizer", 100, plain_steps=steps)
    wobble = WOBBLE[::-1] if build == "a" else WOBBLE
    measured.measurement.trials = {
        metric: [Trial(value * each, 50 if metric == "memory_growth" else 0) for each in wobble]
        for metric, value in figures.items()
    }
    return measured


def compared(changed, steps=300, limits=(), before=None, after=None):
    case = Case("program", "r", program=Program(("python", "t.py"), limits=tuple(limits)))
    sides = side("a", steps, {}, **before or {}), side("b", steps, changed, **after or {})
    surveys = [each.measurement.survey for each in sides]
    return explain(compare(case, *sides, 0.05), *surveys), surveys


@pytest.mark.parametrize(
    ("changed", "steps", "limits", "harms"),
    [
        ({"import": 3.0}, 300, [], []),
        ({"import": 4.8}, 300, [], ["import"]),
        ({"import": 4.8}, 30_000, [], []),
        ({"import": 3.7, "first_step": 1.7}, 300, [], ["slower"]),
        ({"outside_steps": 2.5}, 300, [], []),
        ({"peak_memory": 600 * MIB}, 300, [], []),
        ({"peak_memory": 700 * MIB}, 300, [], ["peak_memory"]),
        ({"memory_growth": 65_536}, 300, [], []),
        ({"memory_growth": 2_048}, 10**6, [], ["memory_growth"]),
        ({"import": 2.8}, 300, [Limit("import", 0.2)], ["import"]),
        ({"peak_memory": 460 * MIB}, 300, [Limit("peak_memory", 5e7)], ["peak_memory"]),
        ({"step": 0.0104}, 300, [Limit("step", share=0.02)], ["step"]),
        ({"step": 0.011}, 30_000, [Limit("step", share=0.2)], []),
    ],
)
def test_a_change_decides_from_its_limit(changed, steps, limits, harms):
    comparison, _ = compared(changed, steps, limits)
    assert comparison.harms == harms
    assert decide("a", "b", [comparison], 1).answer == ("not_safe" if harms else "safe")
    if not limits:
        assert {comparison.changes[metric].verdict for metric in changed} == {"worse"}


def test_a_leak_is_told_with_what_it_comes_to():
    leak = compared({"memory_growth": 2_048}, 2**20)[0].changes["memory_growth"]
    assert leak.per_step and leak.over_run == pytest.approx(2**31, rel=0.01)


@pytest.mark.parametrize(("passes", "is_profiled"), [(100, True), (200, False)])
def test_an_evaluation_is_no_one_time_cost_and_is_named(passes, is_profiled):
    before, after = (
        {"parts": {"k": Part("t.py:9", "loop", *each)}} for each in [(0.9, 100), (1.8, passes)]
    )
    comparison, surveys = compared({"outside_steps": 1.9}, before=before, after=after)
    assert comparison.harms == ["outside_steps"] and not comparison.time.is_tolerated
    assert formatting.cause(comparison).startswith("The loop at t.py:9 takes 900 ms → 1.80 s")
    assert bool(change_to_profile(comparison, *surveys)) == is_profiled


@pytest.mark.parametrize(
    ("share", "cause"),
    [(0.45, "It waits for its loader at t.py:4: 0 → 9.00 ms of each step."), (0.01, None)],
)
def test_a_wait_is_the_cause_only_where_it_was_seen(share, cause):
    after = {"wait_seconds": 0.009, "waits": [Wait("loader", "t.py:4", share)]}
    assert formatting.cause(compared({"step": 0.02}, after=after)[0]) == cause


@pytest.mark.parametrize(("passes", "source"), [(100, "t.py:9"), (200, "t.py:20")])
def test_an_evaluations_loop_is_named_before_its_branch_if_it_can_be_profiled(passes, source):
    before, after = (
        {"parts": {"k": Part("t.py:9", "loop", *each), "j": Part("t.py:20", "branch", each[0], 4)}}
        for each in [(0.9, 100), (1.8, passes)]
    )
    comparison, _ = compared({"outside_steps": 1.9}, before=before, after=after)
    assert comparison.causes["outside_steps"].candidate.source == source
