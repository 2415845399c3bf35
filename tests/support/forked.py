"""The command in a process of its own, forked from one that has spent the seconds on imports."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from torchtrend.cli.main import main
from torchtrend.worker.measuring import rounds

PRELOADED = ["cli.main", "cli.terminal", "cli.remote", "cli.serving", "cli.doctor_checks"]
PRELOADED += ["worker.local", "worker.service", "exports.markdown"]

ROUNDS_AN_IMPORT = rounds.ROUNDS_AN_IMPORT  # the product's own

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [f"torchtrend.{name}" for name in PRELOADED]
    + [
        "psycopg",
        "pypi_simple",
        "alembic.command",
        "sqlalchemy.dialects.sqlite",
        "celery.apps.worker",
        "kombu.transport.redis",
        __name__,
    ]
)


def import_only_once():
    """Fresh imports guard the error rates, which the benchmarks measure. They take much time."""
    rounds.ROUNDS_AN_IMPORT = rounds.MAX_ROUNDS


class Process:
    """As much of `subprocess.Popen` as the tests use. Both streams are appended to `output`."""

    def __init__(self, arguments, output, env, cwd):
        self._process = _forks.Process(target=_command, args=(arguments, env, cwd, str(output)))
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, env, cwd):
    """Standard error goes into `stdout` too."""
    with tempfile.NamedTemporaryFile() as output:
        status = Process(arguments, output.name, env, cwd).wait()
        return subprocess.CompletedProcess(arguments, status, Path(output.name).read_text())


def _command(arguments, env, cwd, output):
    import_only_once()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for number in (1, 2):
        os.dup2(file, number)
    sys.argv = ["torchtrend", *arguments]
    main()
