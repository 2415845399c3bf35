"""A program named on the worker's disk, from the run to the mail, the trend and the pages."""

import re

import pytest

from tests.support.pages import Shown
from tests.support.projects import TRAIN, write_project
from torchtrend.history import pairs, testbeds

pytestmark = pytest.mark.slow

TABLE = '[tool.torchtrend.programs.train]\ncommand = "python train.py"'


@pytest.fixture
def lab(lab, tmp_path):
    project = write_project(tmp_path / "acme", {"pyproject.toml": TABLE, "train.py": TRAIN})
    lab.set(workloads=[project / "pyproject.toml"])
    return lab


def test_its_slowdown_is_one_regression_that_is_mailed_and_shown(lab):
    lab.run("2.8.0", "2.9.0", workloads="train")
    (step,) = lab.items("/regressions")
    assert (step["kind"], step["case"], step["op"]) == ("step", "train", "sinh")
    assert "aten::sinh" in step["cause"]
    for metric, listed in [("time", [step]), ("step", [step]), ("import", []), ("drift", [])]:
        assert lab.items("/regressions", metric=metric) == listed
    (mail,) = lab.items("/mails")
    assert mail["text"].count("NEW: ") == 1 and "NEW: train" in mail["text"]
    assert re.search(r"longer a step \(.+ to .+\) in 2.9.0, against 2.8.0.", mail["text"])
    assert re.match(
        r"train.py takes .+ longer a step in 2.9.0 than in 2.8.0 \(",
        mail["subject"].removeprefix("[torchtrend] "),
    )
    assert "Time of a step: " in mail["text"]
    assert "<img" in lab.client.get(f"/mails/{mail['id']}/html").text
    (trend,) = lab.items("/trends", case="train")
    assert [point["metrics"]["step"] > 0.02 for point in trend["points"]] == [False, True]
    assert "aten::sinh" in Shown(lab, f"/regressions/{step['id']}").text
    assert "Its steps are 14 passes of the loop at train.py:4." in Shown(lab, "/runs/1").text


@pytest.mark.thorough
def test_beside_workloads_it_has_a_testbed_of_its_own_on_which_it_is_checked(lab, team_folder):
    lab.set(workloads=[team_folder, *lab.service.settings.workloads])
    lab.run("2.8.0", "2.9.0", workloads=["step", "train"])
    (regression,) = lab.items("/regressions")
    (workload,) = lab.items("/trends", case="step")
    assert (regression["case"], regression["testbed"]["own_threads"]) == ("train", True)
    assert workload["testbed"] == vars(lab.testbed)
    for id, case in [(regression["testbed_id"], "train"), (workload["testbed_id"], "step")]:
        testbed = testbeds.get(lab.service.database, id)
        pair = pairs.compare_builds(lab.service.database, testbed, "2.8.0", "2.9.0")
        assert [comparison.case for comparison in pair.comparisons] == [case]


@pytest.mark.thorough
def test_with_its_steps_muted_it_is_one_slower_case(lab, tmp_path):
    # The steps must add so much that the whole command is slower, however busy the machine is.
    write_project(tmp_path / "acme", {"train.py": TRAIN.replace("else 0.02", "else 0.2")})
    lab.post("/rules", pattern="train", metric="step", muted=True)
    lab.run("2.8.0", "2.9.0", workloads="train")
    (slower,) = lab.items("/regressions")
    assert (slower["kind"], slower["case"], slower["op"]) == ("slower", "train", "sinh")
    (mail,) = lab.items("/mails")
    assert mail["text"].count("NEW: ") == 1 and "slower in 2.9.0 than in 2.8.0." in mail["text"]


def test_the_api_takes_no_command(lab):
    asked = {"builds": ["2.8.0", "2.9.0"], "workloads": ["python train.py"]}
    assert lab.client.post("/runs", json=asked).status_code == 422
    asked |= {"workloads": ["train"], "command": ["python", "train.py"]}
    assert lab.client.post("/runs", json=asked).status_code == 422
