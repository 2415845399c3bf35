"""What the overview and Compare say as runs of other builds and revisions come in."""

import pytest

from tests.dashboard.test_pages import Shown
from tests.support.lab import Lab, write_team
from tests.support.product import write_workloads
from torchtrend.history import pairs
from torchtrend.worker.measuring import rounds

EDITED = """
@workload(params={{"n": [1, 2]}}, work=lambda n: n)
def edited(device, n):
    assert torch.__version__ != "{fails_in}"
    return lambda: torch.spend(1e-3 * n**{power})
"""


@pytest.fixture
def lab(tmp_path, scripted_index, scripted_envs):
    team = write_team(tmp_path / "team")
    return Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team]))


def test_small_runs_of_builds_between_or_of_other_cases_give_no_all_clear(lab, monkeypatch):
    lab.cost(step={"2.9.0": 3, "2.10.0": 3})
    lab.run("2.8.0", "2.10.0")
    lab.run("2.9.0", "2.10.0", workloads="step")
    for _ in "ab":
        lab.run("2.8.0", "2.10.0", workloads="rows")
    monkeypatch.setattr(pairs, "NEWEST_RUNS", 1)
    monkeypatch.setattr(pairs, "LARGEST_RUNS", 1)
    assert "2.10.0 is slower than 2.8.0 in 1 of 3 cases" in Shown(lab, "/").text
    said = Shown(lab, "/compare").text
    assert "From 2.8.0, torch 2.10.0 regresses in 1" in said and "2 runs with both builds" in said


def test_what_an_earlier_revision_showed_goes_with_it(lab, monkeypatch):
    def run(fails_in, power):
        file = lab.service.settings.workloads[0] / "edited.py"
        write_workloads(file, EDITED.format(fails_in=fails_in, power=power))
        lab.run("2.9.1", "2.10.0", workloads="edited")
        return Shown(lab, "/compare").text

    said = run("2.10.0", 6)
    assert "regresses in 2 of 2" in said and "edited.py:" in said and lab.items("/findings")
    monkeypatch.setattr(rounds, "MAX_ROUNDS", 2)
    assert "has no verdict in most cases" in run("", 1)
    assert lab.items("/findings") == []
