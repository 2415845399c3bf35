from types import SimpleNamespace

from torchtrend.worker.subjects.programs.figures import sandbox_doubt


def run(seconds, supervisor_seconds, in_steps=0.0):
    blocks = [{"at": 5, "supervisor_seconds": 0.1}, {"at": 7, "supervisor_seconds": 0.1 + in_steps}]
    group = SimpleNamespace(supervisor_seconds=supervisor_seconds)
    return SimpleNamespace(seconds=seconds, group=group, events={"block": blocks})


def test_only_a_program_that_waits_long_for_the_sandbox_is_in_doubt():
    assert "worked for 4.0 s of 10.0 s" in sandbox_doubt(run(10, 4))
    assert "worked for 0.8 s of 2.0 s" in sandbox_doubt(run(10, 0.9, in_steps=0.8))
    assert sandbox_doubt(run(10, 2, in_steps=0.3)) is None and sandbox_doubt(run(0.2, 0.1)) is None
