"""From runs to regressions and trends, through the API."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.lab import WORKLOADS
from tests.support.pages import Shown
from tests.support.product import write_workloads
from torchtrend.catalog import list_catalog
from torchtrend.model.options import Options
from torchtrend.server.mail import enqueue
from torchtrend.server.tasks import background, confirm
from torchtrend.worker.local import LocalWorker

on_both = pytest.mark.parametrize(
    "lab", [pytest.param("sqlite", marks=pytest.mark.thorough), "postgres"], indirect=True
)


@pytest.mark.slow
@on_both
def test_a_regression_is_confirmed_grouped_triaged_seen_again_and_fixed(lab):
    lab.cost(rows={"2.9.0": 2, "2.9.1": 2}, step={"2.9.0": None})
    lab.run("old=2.8.0", "2.9.0")
    check, run = lab.items("/runs")
    assert (check["confirms"], run["confirms"]) == (run["id"], None)
    broken, slower = (group["regressions"] for group in lab.items("/regressions/groups"))
    assert [(one["kind"], one["case"]) for one in broken] == [("broken", "step")]
    assert {
        (r["op"], r["baseline"], r["candidate"], round(r["ratio"]), r["run"]) for r in slower
    } == {("sort", "2.8.0", "2.9.0", 2, check["id"])}
    assert len(slower) == 2 and slower[0]["cause"].startswith("aten::sort")

    path = f"/regressions/{slower[0]['id']}"
    lab.client.patch(path, json={"state": "acknowledged", "note": "Told upstream"})
    assert [one["note"] for one in lab.items("/regressions", state="acknowledged")] == [
        "Told upstream"
    ]
    lab.run("2.8.0", "2.9.1", workloads="rows")
    assert len(lab.items("/runs")) == 3 and len(lab.items("/mails")) == 1

    lab.run("2.9.1", "2.10.0")
    found = lab.client.get(path).json()
    assert (found["state"], found["fixed_in"], found["seen"]) == ("fixed", "2.10.0", 2)
    assert [one["what"] for one in found["history"]] == ["opened", "acknowledged", "note", "fixed"]
    assert lab.items("/mails")[0]["subject"] == "[torchtrend] Fixed in torch 2.10.0: 3 regressions"
    assert len(lab.items("/regressions", after="2.8", up_to="2.9.0", min_ratio=3)) == 1
    assert lab.items("/regressions", after="2.9.0") == []


def test_a_slowdown_that_a_fresh_measurement_does_not_show_is_dropped(lab):
    lab.cost(step={"2.9.0": 2})
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    lab.work()
    lab.cost()
    lab.settle()
    assert len(lab.items("/runs")) == 2 and lab.items("/regressions") == lab.items("/mails") == []


@pytest.mark.slow
@on_both
def test_the_regression_and_its_mail_are_written_together_and_once(lab, monkeypatch):
    lab.cost(step={"2.9.0": 2})
    with monkeypatch.context() as patched:
        patched.setattr(enqueue, "post", None)
        lab.run("2.8.0", "2.9.0", workloads="step")
    assert lab.items("/regressions") == []
    with ThreadPoolExecutor() as servers:
        list(servers.map(confirm.review, [lab.service] * 4, [1] * 4))
    assert [one["op"] for one in lab.items("/regressions")] == ["sort"]
    assert len(lab.items("/mails")) == 1


@pytest.mark.slow
def test_rules_mute_and_set_thresholds_and_the_newest_wins(lab):
    lab.cost(rows={"2.9.0": 1.03}, step={"2.9.0": 3})
    lab.post("/rules", pattern="*", muted=True)
    lab.post("/rules", pattern="sort", muted=False, threshold=0.02)
    lab.post("/rules", pattern="rows[shape=wide]", threshold=0.5)
    lab.run("2.8.0", "2.9.0")
    assert [one["case"] for one in lab.items("/regressions")] == ["rows[shape=<b>tall</b>]"]
    assert lab.client.delete("/rules/1").status_code == 204
    lab.run("2.8.0", "2.9.0", workloads="step")
    assert lab.items("/regressions")[0]["case"] == "step"


def test_a_local_run_joins_the_trend_but_opens_nothing(lab):
    lab.cost(step={"2.9.0": 2})
    settings = lab.service.settings
    here = LocalWorker(settings, lab.service.database, Options(), len)
    here.compare(list_catalog(settings.workloads), ["2.8.0", "2.9.0"], ["step"])
    background.review_due(lab.service)
    assert len(lab.items("/runs")) == len(lab.items("/trends", case="step")) == 1


@pytest.mark.slow
@on_both
def test_runs_that_share_a_build_make_one_series_whatever_the_weather(lab):
    lab.post("/rules", pattern="all", muted=True)
    lab.cost(rows={"2.9.0": 2})
    lab.run("2.8.0", "2.9.0", workloads="rows")
    lab.cost(rows={"1.13.1": None, "2.9.0": 20, "2.10.0": 30})
    lab.run("1.13.1", "a=2.9.0", "2.10.0", workloads="rows")
    (case,), (op,) = lab.items("/trends", case="rows[shape=wide]"), lab.items("/trends", op="sort")
    assert [point["build"] for point in case["points"]] == ["1.13.1", "2.8.0", "2.9.0", "2.10.0"]
    gap, *points = case["points"]
    assert gap["ratio"] is None and gap["gap"].startswith("error: TypeError")
    assert [point["seconds"] for point in points] == pytest.approx([1e-3, 2e-2, 3e-2], rel=0.01)
    for joined in (points, op["points"][1:]):
        assert [point["ratio"] for point in joined] == pytest.approx([1, 2, 3], rel=0.01)
        assert [point["through"] for point in joined] == [[], [], ["2.9.0"]]


@pytest.mark.slow
def test_a_trend_goes_on_across_an_edit_but_not_to_another_testbed(lab, tmp_path):
    lab.run("2.8.0", "2.9.0", workloads="step")
    lab.testbed = replace(lab.testbed, cpu="another")
    lab.run("2.9.0", "2.9.1", workloads="step")
    write_workloads(tmp_path / "edited" / "w.py", WORKLOADS.replace("1e-3", "5e-3"))
    lab.set(workloads=[tmp_path / "edited"])
    lab.cost()
    lab.run("2.9.1", "2.10.0", workloads="step")
    edited, first = (trend["points"] for trend in lab.items("/trends", case="step"))
    assert [point["edited"] for point in edited] == [False, False, True] and len(first) == 2
    assert edited[-1]["ratio"] == pytest.approx(
        1, rel=0.01
    )  # though a call takes five times as long
    assert (
        "The line changes to other code at 2.10.0" in Shown(lab, "/trend?case=step&testbed=2").text
    )
    assert lab.items("/regressions") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/trends", None, 422),
        ("GET", "/regressions?after=soon", None, 422),
        ("GET", "/regressions/99999999999", None, 404),
        ("PATCH", "/regressions/1", {"state": "ignored"}, 404),
        ("PATCH", "/regressions/1", {"state": "closed"}, 422),
        ("POST", "/rules", {"pattern": "x"}, 422),
        ("POST", "/rules", {"pattern": "x", "threshold": 5}, 422),
        ("POST", "/subscriptions", {"email": "a@b.example\nBcc: c@d.example"}, 422),
        ("POST", "/watches", {"workloads": ["stepp"]}, 422),
        ("DELETE", "/watches/1", None, 404),
    ],
)
def test_a_bad_request_is_refused_with_a_reason(lab, method, path, body, status):
    answer = lab.client.request(method, path, json=body)
    assert answer.status_code == status and answer.json()["detail"]


@pytest.mark.slow
@on_both
@pytest.mark.thorough
def test_checks_that_settle_nothing_leave_it_unconfirmed_until_one_does(lab):
    lab.cost(step={"2.9.0": 2})
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    lab.work()
    background.review_due(lab.service)
    assert (
        lab.items("/regressions/unconfirmed")[0]["status"] == "It is waiting for its check, run 2."
    )
    lab.cost(step={"2.8.0": None})
    lab.settle()
    (found,), (mail,) = lab.items("/regressions/unconfirmed"), lab.items("/mails")
    assert (found["case"], round(found["ratio"]), found["run"]) == ("step", 2, 1)
    assert "Not settled by 3 checks" in found["status"] and found["status"] in mail["text"]
    assert mail["subject"] == "[torchtrend] Unconfirmed: step is 2.00x slower in torch 2.9.0"
    assert len(lab.items("/runs")) == 4 and lab.items("/regressions") == []
    lab.cost(step={"2.9.0": 2})
    lab.run("2.8.0", "2.9.0", workloads="step")
    assert len(lab.items("/regressions")) == 1 and lab.items("/regressions/unconfirmed") == []


@pytest.mark.slow
def test_a_cancelled_check_is_not_queued_again_and_a_later_run_can_refute(lab):
    lab.cost(step={"2.9.0": 2})
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    lab.work()
    background.review_due(lab.service)
    lab.post("/runs/2/cancel")
    lab.settle()
    assert len(lab.items("/runs")) == 2 and len(lab.items("/regressions/unconfirmed")) == 1
    lab.cost()
    lab.run("2.9.0", "2.8.0", workloads="step")
    assert lab.items("/regressions/unconfirmed") == []
