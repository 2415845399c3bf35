"""From the button on a regression to its page, with what a team's own code uses put first."""

import pytest
from packaging.version import Version

from tests.support.lab import Lab
from tests.support.pages import Shown
from tests.support.product import write_workloads
from torchtrend.diagnosis.remedies import Candidate, nearby_versions
from torchtrend.model.causes import Attempt, Remedy
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.explaining.remedies import _Effect, _Search

pytestmark = pytest.mark.slow

WORKLOADS = """
@workload()
def step(device):
    capability = os.environ.get("ATEN_CPU_CAPABILITY")
    assert capability != "default"
    slow = torch.__version__ in ("2.9.0", "2.9.1") and capability != "avx2"
    return lambda: torch.op("aten::sinh", 3e-3 if slow else 1e-3)

@workload()
def level(device):
    new = torch.__version__ != "2.8.0"
    def call():
        torch.op("aten::cosh", 3e-3 if new else 1e-3)
        torch.op("aten::mm", 2e-3 if new else 4e-3)
    return call

@workload(op="erf")
def unused(device):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 9e-3)

@workload(op="cosh")
def used(device):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 2e-3)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory, scripted_index, scripted_envs):
    folder = tmp_path_factory.mktemp("remedies")
    team = write_workloads(folder / "team" / "w.py", WORKLOADS).parent
    made = Lab(scripted_index.settings(folder, envs=scripted_envs, workloads=[team]))
    made.run("2.8.0", "2.9.0", workloads=["step", "level", "unused", "used"])
    return made


def test_only_what_was_measured_to_win_time_back_is_a_remedy(lab):
    (regression,) = lab.items("/regressions", case="step")
    path = f"/regressions/{regression['id']}"
    assert lab.post(f"{path}/remedies")["id"] == lab.post(f"{path}/remedies")["id"]
    lab.settle()
    found = lab.client.get(path).json()["comparison"]
    assert {one["description"]: round(one["ratio"], 2) for one in found["remedies"]} == {
        "use torch 2.10.0": 1,
        "set ATEN_CPU_CAPABILITY=avx2": 1,
    }
    tried = {one["description"]: one["outcome"] for one in found["tried"]}
    assert (tried["use torch 2.9.1"], tried["set ATEN_CPU_CAPABILITY=default"]) == (
        "no_gain",
        "failed",
    )
    text = Shown(lab, path).text
    assert (
        "use torch 2.10.0" in text and "the results were not compared" in text and "w.py:10" in text
    )


def test_a_hidden_loss_is_told_and_changes_no_verdict(lab):
    (found,) = (
        one for one in lab.client.get("/runs/1").json()["comparisons"] if one["case"] == "level"
    )
    assert (found["verdict"], found["ops"][0]["op"]) == ("same", "aten::cosh")
    assert found["ops"][0]["source"].endswith("w.py:16")
    assert found["hidden_loss"] in lab.client.get("/runs/1/report.md").text


def test_a_result_whose_op_the_team_uses_is_marked_and_comes_before_a_worse_one(lab):
    for found in (lab.client.get("/runs/1").json()["comparisons"], lab.items("/regressions")):
        users = {one["case"]: one["used_by"] for one in found if one["case"].endswith("used")}
        assert list(users.items()) == [("used", ["level"]), ("unused", [])]
    assert "Your own code uses this op: level." in lab.items("/mails")[-1]["text"]


def test_a_minimal_reproducer_that_was_not_run_is_refused_with_the_reason(lab):
    answer = lab.client.get("/runs/1/reproducer.py", params={"case": "step", "minimal": True})
    assert answer.status_code == 404 and "no call of aten::sinh could be recorded" in answer.text


def test_nearby_versions_keep_the_variant_and_never_go_below_the_baseline():
    offered = [
        Version(f"{one}+cpu") for one in ("2.5.0", "2.6.0", "2.7.0", "2.8.0", "2.8.1", "2.10.0")
    ]
    assert nearby_versions(Version("2.6.0+cpu"), Version("2.8.0+cpu"), offered) == [
        "2.8.1+cpu",
        "2.10.0+cpu",
        "2.7.0+cpu",
    ]
    assert nearby_versions(Version("2.8.1+cpu"), Version("2.10.0+cpu"), offered) == []


def test_quicker_imports_are_no_remedy_for_slower_steps():
    def change(metric, ratio):
        verdict = "same" if abs(ratio - 1) < 0.05 else "worse" if ratio > 1 else "better"
        return Change(metric, 1.0, ratio, verdict, ratio - 1.01, ratio - 0.99, 0.05, 6)

    def compared(time, step):
        names = {"case": "program", "workload": "program", "baseline": "a", "candidate": "b"}
        changes = {"time": change("time", time), "step": change("step", step)}
        return Comparison(**names, threshold=0.05, changes=changes)

    search = _Search(None, None, None, compared(0.7, 1.2), ())
    imports = _Effect(compared(0.8, 1.0), compared(0.56, 1.2))
    steps = _Effect(compared(0.97, 0.85), compared(0.68, 1.02))
    assert search._outcome(Candidate("it"), imports) == Attempt("it", "no_gain")
    bounds = pytest.approx(1.01), pytest.approx(1.03)
    assert search._outcome(Candidate("it"), steps) == Remedy("it", 1.02, "unchecked", *bounds)
