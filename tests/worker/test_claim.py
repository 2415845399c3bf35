import torchtrend
from tests.support.lab import Lab, write_team
from torchtrend.worker import claim


def test_a_worker_refuses_a_run_of_another_version(
    tmp_path, scripted_index, scripted_envs, monkeypatch
):
    team = write_team(tmp_path / "team")
    lab = Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team]))
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    monkeypatch.setattr(claim, "__version__", "0.0.1")
    lab.work()
    report = lab.client.get("/runs/1").json()
    assert (report["state"], report["measurements"]) == ("failed", [])
    assert f"has torchtrend 0.0.1, and the run expects {torchtrend.__version__}." in report["error"]
    assert "Give the server and its workers the same torchtrend" in report["error"]
