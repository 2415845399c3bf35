"""The warm-up of a program that compiles, from made-up outlines."""

import pytest

from torchtrend.worker.subjects.programs import plans
from torchtrend.worker.subjects.programs.outlines import Loop, Outline
from torchtrend.worker.subjects.programs.steps import Steps

SUMS = {"visits": 1, "passes": 100, "plain_passes": 100, "plain_seconds": 1.0, "with_work": 1}
LOOP = Loop("main", "train.py:1", None, 1, 0.0, 0.0, (), SUMS, pass_seconds=0.01)


@pytest.mark.parametrize(("last_compiled", "warm_up"), [(0, 3), (8, 9), (98, 3)])
def test_steps_that_compile_are_start_up_unless_the_compiling_goes_on(last_compiled, warm_up):
    outlines = {
        build: Outline({"main": LOOP}, seconds=1, plain_seconds=1, last_compiled={"main": last})
        for build, last in [("a", 0), ("b", last_compiled)]
    }
    steps = Steps(kind="loop", loops=dict.fromkeys(outlines, LOOP))
    assert plans.make(outlines, steps, whole_seconds=5, stops=False).warm_up == warm_up
