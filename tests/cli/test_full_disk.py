"""Wherever a write fails, the message is plain and the status is never that of a regression."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from sqlalchemy import create_engine, text

from tests.support.product import write_workloads
from torchtrend.cli.failures import exit_status_of
from torchtrend.errors import DISK_FULL, DiskFullError, is_disk_full

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/scratch/probe.py")
WORKLOADS = """
@workload()
def saves(device):
    if torch.__version__ != "2.8.0":
        with open("/dev/full", "w") as file:
            file.write("weights")
    return lambda: torch.spend(1e-3)
"""


def fill_a_database():
    with create_engine("sqlite://").begin() as connection:
        connection.execute(text("PRAGMA max_page_count = 1"))
        connection.execute(text("CREATE TABLE runs (id)"))


def raising(error):
    def command():
        raise error

    return command


@pytest.mark.parametrize(
    "command",
    [
        fill_a_database,
        raising(FULL),
        raising(DiskFullError()),
        raising(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))),
        raising(shutil.Error([("a", "b", str(FULL))])),
    ],
)
def test_a_full_disk_gives_one_plain_line(command, capsys):
    assert exit_status_of(command) == 3
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ") and line.endswith(DISK_FULL) and line.count(DISK_FULL) == 1


def test_a_full_disk_is_known_by_its_type_and_not_by_our_sentence():
    assert is_disk_full(DiskFullError("In other words.")) and not is_disk_full(DISK_FULL)


def test_a_fault_of_our_own_keeps_its_traceback(capsys):
    assert exit_status_of(raising(sqlite3.OperationalError("no such table"))) == 3
    assert "Traceback" in capsys.readouterr().err


def run(*arguments, **streams):
    """With buffered output, as in a user's shell."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    words = [sys.executable, "-m", "torchtrend.cli", *arguments]
    return subprocess.run(words, env=variables, text=True, **{"stderr": subprocess.PIPE} | streams)


def test_standard_output_and_error_may_be_full_or_closed():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed, open("/dev/full", "w") as full:  # noqa: PTH123
        done = run("--version", stdout=full)
        assert (done.returncode, done.stderr) == (3, f"Error: {DISK_FULL}\n")
        assert run("--help", stdout=full, stderr=full).returncode == 3
        done = run("--help", stdout=closed)
        assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.slow
def test_a_case_that_cannot_write_does_not_fail_the_gate_as_a_regression(product):
    file = write_workloads(product.folder / "w.py", WORKLOADS)
    done = product.run("compare", "2.8.0", "2.9.0", "-w", file, "--strict")
    assert done.returncode == 3 and DISK_FULL in done.stdout, done.stdout
