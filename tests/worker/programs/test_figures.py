from torchtrend.worker.subjects.programs.figures import sandbox_doubt


def test_only_a_program_that_waits_long_for_the_sandbox_is_in_doubt():
    assert "worked for 4.0 s of its 10.0 s" in sandbox_doubt(10, 4)
    assert sandbox_doubt(10, 2) is None and sandbox_doubt(0.2, 0.1) is None
