"""A regression whose two builds are measured again: on request, by chance, or after an edit."""

import pytest

from tests.support.lab import WORKLOADS, Lab, write_team
from tests.support.product import write_workloads
from torchtrend.server.services import submit, triage

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tmp_path, scripted_index, scripted_envs):
    team = write_team(tmp_path / "team")
    made = Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team]))
    made.cost(step={"2.9.0": 2, "2.9.1": 2, "2.10.0": 2})
    made.run("2.8.0", "2.9.0", workloads="step")
    return made


def only(lab):
    (found,) = lab.items("/regressions")
    return lab.client.get(f"/regressions/{found['id']}").json()


def ask_again(lab):
    return submit.measure_again(lab.service, triage.detail(lab.service.database, 1))


def edit(lab):
    edited = WORKLOADS.replace("mine * 1e-3", "mine / 1000")
    write_workloads(lab.service.settings.workloads[0] / "w.py", edited)


def test_measuring_again_updates_closes_and_reopens_it(lab):
    for millis, state, what in [
        (3, "open", "measured"),
        (1, "fixed", "fixed"),
        (4, "open", "reopened"),
    ]:
        lab.cost(step={"2.9.0": millis})
        run = ask_again(lab)
        assert ask_again(lab) == run
        lab.settle()
        found = only(lab)
        assert (found["state"], found["history"][-1]["what"]) == (state, what)
        assert millis == 1 or (round(found["ratio"]), found["run"]) == (millis, run)
    lab.client.post(f"/runs/{ask_again(lab)}/cancel")
    lab.settle()
    assert "gave no answer" in only(lab)["history"][-1]["text"] and only(lab)["state"] == "open"


@pytest.mark.thorough
def test_one_that_a_person_called_fixed_opens_again_when_a_run_still_shows_it(lab):
    lab.client.patch("/regressions/1", json={"state": "fixed"})
    lab.run("2.8.0", "2.9.1", workloads="step")
    assert only(lab)["state"] == "open"
    assert "Reopened: step is 2.00x slower" in lab.items("/mails")[0]["subject"]


def test_a_change_of_state_keeps_the_build_that_fixed_it(lab):
    lab.cost(step={"2.9.0": 2})
    lab.run("2.9.0", "2.9.1", workloads="step")
    for state in ("ignored", "open", "fixed"):
        assert (
            lab.client.patch("/regressions/1", json={"state": state}).json()["fixed_in"] == "2.9.1"
        )


@pytest.mark.parametrize("builds", [("2.8.0", "2.9.0"), ("2.9.1", "2.10.0")])
@pytest.mark.thorough
def test_after_an_edit_it_keeps_its_decision_and_note_and_sends_no_mail(lab, builds):
    before = lab.client.patch("/regressions/1", json={"state": "ignored", "note": "Known"}).json()
    edit(lab)
    lab.run(*builds, workloads="step")
    found = only(lab)
    assert (found["id"], found["state"], found["note"]) == (1, "ignored", "Known")
    assert found["revision"] != before["revision"] and len(lab.items("/mails")) == 1


@pytest.mark.thorough
def test_an_edit_that_gets_rid_of_it_closes_it(lab):
    edit(lab)
    lab.cost()
    lab.run("2.9.1", "2.10.0", workloads="step")
    found = only(lab)
    assert (found["state"], found["fixed_in"]) == ("fixed", None)
    assert "was edited, and no longer has it" in found["history"][-1]["text"]
