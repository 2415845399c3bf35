import os
import subprocess
import time
from types import SimpleNamespace

import pytest

from torchtrend.model.options import Options
from torchtrend.worker.subjects.programs.run import Run


def test_an_exit_that_is_heard_a_turn_late_keeps_the_time_that_it_ran(tmp_path):
    reports, reporter = os.pipe()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as supervisor:
        sandbox = SimpleNamespace(folder=tmp_path, supervisor_pid=supervisor.pid, exit=None)
        sandbox.fileno, sandbox.read_reports = lambda: reports, lambda: None
        run = Run(sandbox, SimpleNamespace(options=Options()))
        run.seconds = 0.1
        sandbox.exit = 0, time.monotonic() - 5  # before the other build's turn
        os.write(reporter, b"x")
        run.advance()
    assert (run.ended, run.failure, run.seconds) == (True, None, pytest.approx(0.1))
