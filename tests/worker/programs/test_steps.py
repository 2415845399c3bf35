from types import SimpleNamespace

from torchtrend.worker.subjects.programs import steps


def first_run(ended, **kinds):
    """Each kind with its count and the seconds of one."""
    told = [
        {"kind": kind, "count": n, "at": 5 + n * each, "seconds": n * each / 2}
        for kind, (count, each) in kinds.items()
        for n in range(1, count + 1)
    ]
    return SimpleNamespace(ended=ended, events={"tally": sorted(told, key=lambda one: one["at"])})


def test_a_program_whose_steps_go_on_is_stopped_after_a_few_seconds_of_them():
    assert not steps.is_long(first_run(False, optimizer=(1900, 0.01)))
    long = first_run(False, optimizer=(2100, 0.01))
    assert steps.is_long(long)
    found = steps.choose(
        [steps.tally(long), steps.tally(first_run(True, optimizer=(1900, 0.01)))], "cpu"
    )
    assert found.stopped and found.count == 1 + found.pace.turns * found.pace.steps
    assert 290 < found.count < 310


def test_slow_optimizer_steps_are_waited_for():
    assert not steps.is_long(first_run(False, optimizer=(3, 8.0), loader=(48, 0.5)))
    assert steps.is_long(first_run(False, optimizer=(5, 8.0), loader=(80, 0.5)))


def test_a_moment_of_optimizing_is_not_the_main_loop():
    tally = steps.tally(first_run(True, optimizer=(10, 0.001), loader=(100, 0.05)))
    assert steps.choose([tally], "cpu").kind == "loader"
