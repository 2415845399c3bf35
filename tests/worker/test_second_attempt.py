"""A job that is claimed again. Every test here runs on SQLite and on Postgres."""

from contextlib import suppress

import pytest

from tests.support.lab import Lab, write_team
from torchtrend.errors import Stopped, TorchtrendError
from torchtrend.store import jobs, results
from torchtrend.worker.subjects.workloads.probes import Probes

pytestmark = pytest.mark.slow

BUILDS = ["2.8.0", "2.9.0"]


@pytest.fixture
def lab(tmp_path, database_settings, scripted_index, scripted_envs):
    """Its job was handed back after two rounds at 1 ms and 2 ms. The case now takes 5 ms."""
    own = {"workloads": [write_team(tmp_path / "team")], "envs": scripted_envs}
    lab = Lab(scripted_index.settings(tmp_path, database_url=database_settings.database_url, **own))
    lab.cost(step={"2.9.0": 2})
    lab.post("/runs", builds=BUILDS, workloads="step")
    attempt(lab, "Round 3", Stopped())
    assert stored_millis(lab) == [1, 1, 2, 2]
    lab.cost(step=dict.fromkeys(BUILDS, 5))
    yield lab
    lab.service.database.engine.dispose()


def attempt(lab, progress, error):
    """Work on the job until it reports that progress, and then raise the error in it."""
    with pytest.MonkeyPatch.context() as patch, suppress(Stopped):

        def show(text):
            if text.startswith(progress):
                patch.setattr(jobs, "waiting", lambda *_: (row for row in ()))
                raise error

        lab.work(show)


def stored_millis(lab):
    with lab.service.database.read() as session:
        return [round(sample.seconds[0] * 1000) for _, _, sample in results.samples(session, 1)]


@pytest.mark.parametrize("progress", ["Starting probes", "Round 2"])
@pytest.mark.thorough
def test_saved_results_outlast_an_attempt_that_fails_before_it_has_measured_more(lab, progress):
    before = lab.client.get("/runs/1").json()
    attempt(lab, progress, TorchtrendError("It broke."))
    report = lab.client.get("/runs/1").json()
    assert stored_millis(lab) == [1, 1, 2, 2] and report["comparisons"] == before["comparisons"]
    assert "It broke." in report["notes"] and report["decision"]["answer"] != "safe"


def test_saved_results_keep_their_builds_when_the_next_attempt_cannot_use_them(lab, monkeypatch):
    before = lab.client.get("/runs/1").json()
    monkeypatch.setattr(Probes, "start_errors", dict.fromkeys(BUILDS, "It is broken."))
    lab.work()
    assert stored_millis(lab) == [1, 1, 2, 2]
    assert lab.client.get("/runs/1").json()["builds"] == before["builds"]


def test_an_attempt_that_has_measured_more_replaces_all_of_the_earlier_rounds(lab):
    lab.cost(step={"2.8.0": 5, "2.9.0": 9})
    attempt(lab, "Round 4", Stopped())
    assert stored_millis(lab) == [5, 5, 5, 9, 9, 9]


def test_saved_results_stay_when_the_write_that_replaces_them_fails(lab, monkeypatch):
    def refuse(*_, **__):
        raise TorchtrendError("The write failed.")

    monkeypatch.setattr(results, "save_comparisons", refuse)
    lab.work()
    assert stored_millis(lab) == [1, 1, 2, 2]
