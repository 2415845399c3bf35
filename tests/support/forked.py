"""The command in a process of its own, forked from one that has spent the seconds on imports."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from torchtrend.cli.main import main
from torchtrend.sandbox.plan import Plan
from torchtrend.sandbox.process import Sandbox
from torchtrend.settings import Settings
from torchtrend.stats.verdicts import MAX_ROUNDS
from torchtrend.worker.subjects.workloads import subject as workloads

PRELOADED = ["cli.main", "cli.terminal", "cli.remote", "cli.serving", "cli.doctor_checks"]
PRELOADED += ["worker.local", "worker.service", "exports.markdown"]

ROUNDS_PER_IMPORT = workloads.ROUNDS_PER_IMPORT  # the product's own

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
        "tests.support.hosts",
        __name__,
    ]
)


def import_only_once():
    """Fresh imports guard the error rates, which the benchmarks measure. They take much time."""
    workloads.ROUNDS_PER_IMPORT = MAX_ROUNDS


class Process:
    """As much of `subprocess.Popen` as the tests use. Both streams are appended to `output`."""

    def __init__(self, arguments, output, env, cwd, host=None):
        given = arguments, env, cwd, str(output), host
        self._process = _forks.Process(target=_command, args=given)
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


def run(arguments, env, cwd, host=None):
    """Standard error goes into `stdout` too."""
    with tempfile.NamedTemporaryFile() as output:
        status = Process(arguments, output.name, env, cwd, host).wait()
        return subprocess.CompletedProcess(arguments, status, Path(output.name).read_text())


def in_sandbox(host, folder, command, variables, plan):
    """Run a command to its end in a sandbox on that host, from `project` in the folder."""
    with ProcessPoolExecutor(1, _forks) as pool:
        return pool.submit(_sandboxed, host, folder, command, variables, plan).result()


def _sandboxed(host, folder, command, variables, plan):
    host.enter(folder)
    with Sandbox(Settings()) as sandbox:
        sandbox.start(Plan(command, variables, str(folder / "project"), **plan))
        status, output = sandbox.run(), sandbox.output.read().decode()
    return SimpleNamespace(status=status, output=output, refusals=sandbox.take_refusals())


def _command(arguments, env, cwd, output, host):
    gc.freeze()  # or the first full collection would copy every page that the fork shares
    import_only_once()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for number in (1, 2):
        os.dup2(file, number)
    if host:
        host.enter(cwd, env["TORCHTREND_ENVS"])
    sys.argv = ["torchtrend", *arguments]
    main()
