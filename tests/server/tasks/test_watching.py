"""Watches, against an index on loopback."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support.index import serve_index
from tests.support.mail import Inbox
from tests.support.product import Product, add_scripted_torch
from tests.support.services import wait_for
from torchtrend.server.tasks import watching
from torchtrend.store.columns import now

NIGHTS = [f"2.10.0.dev2026020{day}+cpu" for day in (1, 2)]


@pytest.fixture
def index(lab):
    with serve_index() as served:
        add_scripted_torch(served, "1.13.1", "2.8.0", "2.9.0")
        lab.set(index_url=served.url(), torch_index_url=served.url("whl"))
        yield served


def queued(lab):
    return [[build["name"] for build in run["builds"]] for run in reversed(lab.items("/runs"))]


@pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)
def test_what_came_during_downtime_is_queued_once_by_two_servers(lab, index):
    lab.post("/watches", workloads="step", pool="lab")
    assert queued(lab) == []
    add_scripted_torch(index, "2.8.1", "2.9.1", "2.10.0rc1", "2.10.0")
    index.add_torch("2.9.2", yanked=True)
    index.add_torch("2.11.0", tag="cp311-cp311-win_amd64")
    with ThreadPoolExecutor() as servers:
        list(servers.map(watching.poll, [lab.service] * 3, [1] * 3))
    assert queued(lab) == [["2.8.0", "2.8.1"], ["2.9.0", "2.9.1"], ["2.9.1", "2.10.0"]]
    add_scripted_torch(index, "2.11.0")
    lab.post("/watches/1/poll")
    assert queued(lab)[3:] == [["2.10.0", "2.11.0"]]
    assert {(run["watch"], run["pool"]) for run in lab.items("/runs")} == {(1, "lab")}


@pytest.mark.slow
@pytest.mark.parametrize(("backfill", "runs"), [(1, 1), (2, 2), (9, 2)])
def test_the_last_releases_can_be_back_filled(lab, index, backfill, runs):
    lab.post("/watches", workloads="step", backfill=backfill)
    lab.post("/watches/1/poll")
    assert queued(lab) == [["1.13.1", "2.8.0"], ["2.8.0", "2.9.0"]][-runs:]


@pytest.mark.slow
def test_a_candidate_is_measured_against_the_last_release(lab, index):
    add_scripted_torch(index, "2.9.0+cpu", folder="whl/test/cpu")
    assert lab.post("/watches", workloads="step", channel="rc")["error"] is None
    add_scripted_torch(index, "2.10.0+cpu", folder="whl/test/cpu", uploaded="2026-01-09")
    lab.post("/watches/1/poll")
    assert queued(lab) == [["2.9.0", "2.10.0rc20260109+cpu"]]


def test_a_paused_or_deleted_watch_queues_nothing(lab, index):
    for _ in range(2):
        lab.post("/watches", workloads="step", poll_seconds=1)
    lab.client.patch("/watches/1", json={"paused": True})
    lab.client.delete("/watches/2")
    third = lab.post("/watches", workloads="step", poll_seconds=1)
    add_scripted_torch(index, "2.9.1")
    wait_for(lambda: watching.poll_due(lab.service) or queued(lab))
    assert [run["watch"] for run in lab.items("/runs")] == [third["id"]] == [3]


def test_a_paused_watch_queues_nothing_when_asked_and_catches_up_later(lab, index):
    lab.post("/watches", workloads="step", paused=True, backfill=1)
    add_scripted_torch(index, "2.9.1", "2.10.0")
    lab.post("/watches/1/poll")
    assert queued(lab) == []
    lab.client.patch("/watches/1", json={"paused": False})
    lab.post("/watches/1/poll")
    assert [new for _, new in queued(lab)] == ["2.9.0", "2.9.1", "2.10.0"]


def test_a_watch_that_is_paused_while_it_asks_queues_nothing(lab, index, monkeypatch):
    def pause_and_plan(*arguments):
        lab.client.patch("/watches/1", json={"paused": True})
        return plan_watched_run(*arguments)

    lab.post("/watches", workloads="step")
    add_scripted_torch(index, "2.9.1")
    plan_watched_run = watching.plan_watched_run
    monkeypatch.setattr(watching, "plan_watched_run", pause_and_plan)
    lab.post("/watches/1/poll")
    assert queued(lab) == []


@pytest.mark.parametrize("dates", [True, False])
def test_a_release_from_before_the_index_first_answered_is_queued(lab, index, dates):
    index.status, index.dates = 503, dates
    lab.post("/watches", workloads="step")
    index.add_torch("2.9.1", uploaded=now().date().isoformat())
    index.status = None
    lab.post("/watches/1/poll")
    assert queued(lab) == [["2.9.0", "2.9.1"]]


def test_the_first_release_of_a_new_variant_meets_the_plain_one_before_it(lab, index):
    assert "has no torch" in lab.post("/watches", workloads="step", variant="cu140")["error"]
    index.add_torch("2.10.0+cu140", uploaded=now().date().isoformat())
    assert lab.post("/watches/1/poll")["error"] is None
    assert queued(lab) == [["2.9.0", "2.10.0+cu140"]]


@pytest.mark.parametrize(
    ("channel", "old", "new"),
    [("releases", "2.8.0", "2.9.0"), ("nightlies", "2.10.0.dev20260201", "2.10.0.dev20260208")],
)
def test_a_variant_that_has_ended_is_shown_and_mailed_once(
    lab, index, monkeypatch, channel, old, new
):
    index.add_torch(f"{old}+cpu", f"{old}+cu126")
    assert not lab.post("/watches", workloads="step", channel=channel, variant="cu126")["error"]
    index.add_torch(f"{new}+cpu")
    monkeypatch.setattr(watching, "GRACE_PERIOD", timedelta(0))
    for _ in range(2):
        assert "cu126 seems to have ended" in lab.post("/watches/1/poll")["error"]
    (mail,) = lab.items("/mails")
    assert "cu126" in mail["subject"] and new in mail["text"]
    index.add_torch(f"{new}+cu126")
    assert not lab.post("/watches/1/poll")["error"] and queued(lab)[0][-1] == f"{new}+cu126"


def test_a_cuda_watch_waits_for_its_variant_when_others_are_uploaded_first(lab, index):
    first, second = (night.removesuffix("+cpu") for night in NIGHTS)
    index.add_torch("2.9.0.dev20250701+cu118", f"{first}+cu126", f"{first}+cu130")
    lab.post("/watches", workloads="step", channel="nightlies", device="cuda")
    for variant in ("cpu", "cu130", "cu126"):
        index.add_torch(f"{second}+{variant}")
        lab.post("/watches/1/poll")
    assert queued(lab) == [["2.9.0", f"{first}+cu126", f"{second}+cu126"]]


@pytest.mark.slow
@pytest.mark.thorough
def test_a_nightly_meets_the_one_before_it_and_the_latest_release(lab, index):
    add_scripted_torch(index, *NIGHTS)
    lab.cost(step={NIGHTS[1]: 2})
    lab.post("/watches", channel="nightlies", workloads="step", backfill=1)
    lab.settle()
    pairs = {
        (c["baseline"], c["candidate"]) for c in lab.client.get("/runs/1").json()["comparisons"]
    }
    assert pairs == {("2.9.0", NIGHTS[1]), tuple(NIGHTS)}
    assert [(r["baseline"], r["released"]) for r in lab.items("/regressions")] == [
        (NIGHTS[0], False)
    ]


@pytest.mark.slow
def test_a_scheduled_run_that_fails_is_mailed(lab, index):
    index.add_torch("2.9.5", source="raise ImportError('no libcudnn')")
    lab.post("/watches", workloads="step", backfill=1)
    lab.settle()
    (mail,) = lab.items("/mails")
    assert mail["subject"].endswith("run of torch 2.9.5 failed") and "no libcudnn" in mail["text"]


def test_an_index_that_stays_down_is_mailed_once_and_the_watch_recovers(lab, index, monkeypatch):
    index.status = 503
    assert "503" in lab.post("/watches", workloads="step")["error"] and lab.items("/mails") == []
    monkeypatch.setattr(watching, "GRACE_PERIOD", timedelta(0))
    for index.status in (503, 503, None):
        watch = lab.post("/watches/1/poll")
    assert (watch["error"], len(lab.items("/mails")), queued(lab)) == (None, 1, [])


def test_a_release_appears_and_the_mail_arrives_with_a_link_to_its_page(
    lab, page, index, tmp_path, scripted_envs, team_folder, postgres_url, redis_url
):
    inbox = Inbox()
    settings = {"ENVS": scripted_envs, "WORKLOADS": team_folder, "ALERT_TO": "team@example.com"}
    settings |= {"SMTP_URL": inbox.url, "DATABASE_URL": postgres_url, "BROKER_URL": redis_url}
    variables = {f"TORCHTREND_{name}": str(value) for name, value in settings.items()}
    lab.cost(step={"2.10.0": 2})
    with inbox.open(), Product(tmp_path, index.variables(tmp_path) | variables).serving() as server:
        server.post("/watches", workloads="team", poll_seconds=1)
        add_scripted_torch(index, "2.10.0")
        (mail,) = wait_for(lambda: inbox.mails, 120)
        assert mail["Subject"] == "[torchtrend] step is 2.00x slower in torch 2.10.0"
        page.set_content(mail.get_body("html").get_content())
        page.goto(page.get_by_role("link", name="step").get_attribute("href"))
        page.locator(".annotation-text", has_text="regressed").wait_for()
        assert page.locator(".graph").first.locator(".xtick").all_text_contents() == [
            "2.9.0",
            "2.10.0",
        ]
        page.get_by_role("navigation").get_by_text("Regressions").click()
        page.get_by_text("1 of 1 regression open").wait_for()
