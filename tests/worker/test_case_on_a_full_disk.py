"""A case that cannot write fails its job, and is never stored as failing."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.lab import Lab
from tests.support.product import write_workloads
from tests.support.projects import write_project
from torchtrend.errors import DISK_FULL, DiskFullError
from torchtrend.model.measurements import Failure
from torchtrend.secrets import Secrets
from torchtrend.worker.measuring.failures import checked_failure

WORKLOADS = """
def save():
    with open("/dev/full", "w") as file:
        file.write("weights")

@workload()
def saves(device):
    if torch.__version__ == "2.9.0":
        try:
            save()
        except OSError as error:
            raise RuntimeError("The checkpoint is lost.") from error
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 2e-3)
"""
TEST = """
import pathlib, torch

def test_saves():
    if torch.__version__ == "2.9.0":
        pathlib.Path("/dev/full").write_text("weights")
"""


@pytest.fixture
def team(product):
    return write_workloads(product.folder / "team" / "w.py", WORKLOADS).parent


@pytest.mark.slow
def test_the_service_opens_no_regression(tmp_path, team, scripted_index, scripted_envs):
    lab = Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team]))
    lab.run("2.8.0", "2.9.0", workloads="saves")
    report = lab.client.get("/runs/1").json()
    assert (report["state"], report["error"]) == ("failed", DISK_FULL)
    assert not any(measurement["failure"] for measurement in report["measurements"])
    assert "a disk was full" in report["decision"]["sentence"]
    assert report["decision"]["answer"] == "unknown" and lab.items("/regressions") == []


@pytest.mark.slow
@pytest.mark.parametrize("bad", ["2.9.0", "2.9.1"])
def test_a_bisection_neither_blames_the_build_nor_skips_it(product, team, bad):
    done = product.run("bisect", "2.8.0", bad, "-w", "saves", "--json", "found.json")
    found = json.loads((product.folder / "found.json").read_text())
    assert (done.returncode, found["first_bad"]) == (3, None) and DISK_FULL in found["message"]


@pytest.mark.slow
def test_a_test_that_cannot_write_does_not_newly_fail(product):
    project = write_project(product.folder / "acme", {"test_it.py": TEST})
    builds = [scripted_build_with_pytest(product.folder, name) for name in ("2.8.0", "2.9.0")]
    done = product.compare(*builds, "--project", project, "--pytest", ".", "--strict")
    assert (done.status, done.report["error"]) == (3, DISK_FULL)
    assert not any(comparison["newly_fails"] for comparison in done.report["comparisons"])


@pytest.mark.parametrize(
    "reason",
    [
        "OSError: [Errno 122] Disk quota exceeded",
        "RuntimeError: basic_ios::clear: iostream error",
        "OSError: 1000000 requested and 0 written",
    ],
)
def test_a_full_disk_is_known_in_the_words_of_a_quota_torch_and_numpy(reason):
    with pytest.raises(DiskFullError, match="disk is full"):
        checked_failure(Failure("error", reason), Secrets())


def test_a_case_that_dies_without_a_word_while_tmpdir_is_full_is_not_blamed(monkeypatch):
    reason = "The process was killed by SIGBUS."
    assert checked_failure(Failure("error", reason), Secrets()).reason == reason
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=0))
    with pytest.raises(DiskFullError, match="disk is full"):
        checked_failure(Failure("error", reason), Secrets())
