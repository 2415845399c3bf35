"""The command in a process of its own, forked from one that has spent the seconds on imports."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from torchtrend.cli.main import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [f"torchtrend.{name}" for name in ("cli.main", "cli.terminal", "worker.local", "server.alerts")]
    + ["scipy.special"]
)


def run(arguments, env, cwd):
    """Standard error goes into `stdout` too."""
    with tempfile.NamedTemporaryFile() as output:
        process = _forks.Process(target=_command, args=(arguments, env, cwd, output.name))
        process.start()
        process.join()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, Path(output.name).read_text()
        )


def _command(arguments, env, cwd, output):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for number in (1, 2):
        os.dup2(file, number)
    sys.argv = ["torchtrend", *arguments]
    main()
