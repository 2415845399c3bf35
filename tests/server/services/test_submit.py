"""Which worker gets which job, and what operators see of it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.projects import write_project
from torchtrend.model.cases import Case
from torchtrend.model.options import Plain
from torchtrend.runs import plan
from torchtrend.server.services import submit
from torchtrend.server.tasks import retention
from torchtrend.store import jobs, runs, workers
from torchtrend.worker import claim

BUILDS = ["2.8.0", "2.9.0"]
on_both = pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)


def announce(lab, *names):
    with lab.service.database.write() as session:
        for name in names:
            workers.announce(session, name, "lab", "cpu", lab.testbed)


@pytest.mark.parametrize(
    ("sizes", "takers", "split"),
    [
        ([1, 1, 9], 3, [1, 1, 9]),
        ([2] * 4, 2, [4, 4]),
        ([5, 5], 1, [10]),
        ([1500] * 2, 1, [1500] * 2),
    ],
)
def test_a_run_has_a_job_of_whole_workloads_for_each_worker(sizes, takers, split):
    cases = [Case(f"w{n}", str(k)) for n, size in enumerate(sizes) for k in range(size)]
    assert list(map(len, plan.split_into_jobs(cases, takers))) == split


@pytest.mark.parametrize(("names", "count"), [(["a"], 1), (["a", "b", "c"], 2)])
def test_the_live_workers_decide_how_a_run_is_split(lab, names, count):
    announce(lab, *names)
    lab.post("/runs", builds=BUILDS, workloads="team")
    assert len(lab.items("/runs/1/jobs")) == count


@pytest.mark.slow
@on_both
def test_a_short_run_goes_between_two_rounds_of_a_long_one(lab):
    def submit_once(progress):
        if progress.startswith("Round 2") and len(lab.items("/runs")) == 2:
            lab.post("/runs", builds=BUILDS, workloads="step")

    announce(lab, "lab")
    lab.post("/runs", builds=BUILDS, workloads="step", pool="elsewhere")
    lab.post("/runs", builds=BUILDS, workloads="team")
    assert lab.work(submit_once) == 1
    short, long, other = lab.items("/runs")
    assert short["finished_at"] < long["finished_at"] and other["state"] == "queued"
    assert [short["state"], long["state"]] == ["finished"] * 2


def test_a_worker_of_another_torchtrend_says_so(lab, monkeypatch):
    lab.post("/runs", builds=BUILDS, workloads="step")
    monkeypatch.setattr(claim, "__version__", "0.0.1")
    lab.work()
    assert "has torchtrend 0.0.1, and the run expects" in lab.items("/runs")[0]["error"]


def test_limits_refuse_with_their_size(lab, monkeypatch):
    monkeypatch.setattr(plan, "MAX_CASES", 2)
    monkeypatch.setattr(submit, "MAX_ACTIVE_RUNS", 1)
    bodies = [(["2.8.0"] * 65, "step"), (BUILDS, "team"), (BUILDS, "step"), (BUILDS, "step")]
    answers = [lab.client.post("/runs", json={"builds": b, "workloads": w}) for b, w in bodies]
    assert [answer.status_code for answer in answers] == [422, 422, 202, 429]
    assert "to 64 builds" in answers[0].text and "at most 2 cases" in answers[1].text
    assert jobs.log_line("x" * 10**6, "end")[-65_537:].count("x") < 65_536


@on_both
def test_requests_at_once_do_not_overshoot_the_limit(lab, monkeypatch):
    asked = [("/runs", {"builds": BUILDS})] * 28 + [
        ("/bisections", {"good": "2.8", "bad": "2.9"})
    ] * 2
    all_planned, plan_run = threading.Barrier(len(asked)), submit.plan_run

    def plan_together(*arguments, **named):
        planned = plan_run(*arguments, **named)
        with suppress(threading.BrokenBarrierError):  # the request that never came tells why
            all_planned.wait(60)
        return planned

    def ask(path, body):
        return lab.client.post(path, json=body | {"workloads": "step"}).status_code

    assert lab.service.catalog
    monkeypatch.setattr(submit, "MAX_ACTIVE_RUNS", 3)
    monkeypatch.setattr(submit, "plan_run", plan_together)
    with ThreadPoolExecutor(len(asked)) as callers:  # more than the database has connections
        statuses = sorted(callers.map(ask, *zip(*asked, strict=True)))
    assert statuses == [202] * 3 + [429] * 27 and len(lab.items("/runs")) == 3
    assert not all_planned.broken


@pytest.mark.parametrize(
    "body",
    [
        {f"k{n}": 0 for n in range(70_000)},
        {"x" * 900_000: 0},
        {"workloads": [0] * 5000},
        {"workloads": ["\x01" * 1000]},
    ],
    ids=["many fields", "a long field", "many items", "a long item"],
)
def test_a_refusal_stays_short_whatever_was_sent(lab, body):
    answer = lab.client.post("/runs", json={"builds": BUILDS} | body)
    assert answer.status_code == 422 and len(answer.content) < 3000


@pytest.mark.slow
@on_both
@pytest.mark.thorough
def test_metrics_tell_of_the_queue_the_jobs_the_workers_and_the_outbox(lab):
    lab.cost(step={"2.9.0": 2})
    lab.run(*BUILDS, workloads="step")
    lab.post("/runs", builds=BUILDS, workloads="step", pool="h100")
    announce(lab, 'a"b')
    families = text_string_to_metric_families(lab.client.get("http://127.0.0.1/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["torchtrend_queue_depth", "h100"] == found["torchtrend_outbox_mails", "kept"] == 1
    assert found["torchtrend_job_seconds_count",] == found["torchtrend_jobs", "finished"] == 2
    assert 0 <= found["torchtrend_worker_heartbeat_age_seconds", "lab", 'a"b'] < 45


@pytest.mark.slow
@on_both
@pytest.mark.thorough
def test_retention_drops_samples_and_profiles_and_keeps_the_answers(lab):
    lab.cost(step={"2.9.0": 2})
    lab.run(*BUILDS, "2.10.0", workloads="step")
    for days in (None, 1):
        lab.set(keep_samples_days=days)
        retention.prune(lab.service)
    assert lab.client.get("/runs/1/samples.json").json()
    lab.set(keep_samples_days=0)
    retention.prune(lab.service)
    worst = lab.client.get("/runs/1?baseline=2.8.0&candidate=2.9.0").json()["comparisons"][0]
    assert (worst["verdict"], worst["ops"], worst["cause"][:10]) == ("slower", [], "aten::sort")
    for path in ("/runs/1/samples.csv", "/runs/1?baseline=2.8.0&candidate=2.10.0"):
        assert "KEEP_SAMPLES_DAYS" in lab.client.get(path).json()["detail"]
    assert lab.client.get("/regressions/1").json()["comparison"]["ops"]
    assert len(lab.items("/trends", case="step")[0]["points"]) == 3


def test_a_program_is_plain_in_what_a_run_or_a_watch_leaves_out(lab, tmp_path):
    table = '[tool.torchtrend.programs]\ntrain.command = "python -V"'
    project = write_project(tmp_path / "acme", {"pyproject.toml": table})
    lab.set(workloads=[*lab.service.settings.workloads, project / "pyproject.toml"])
    lab.post("/runs", builds=BUILDS, workloads="step")
    lab.post("/runs", builds=BUILDS, workloads=["step", "train"])
    lab.post("/runs", builds=BUILDS, workloads="train", threads=1)
    lab.post("/watches", workloads="train", device="cpu", backfill=1)
    with lab.service.database.read() as session:
        plain = [runs.get(session, id).options.plain for id in (1, 2, 3, 4)]
    with_programs = [(True, True, False), (False, True, True), (True, False, True)]
    assert plain == [Plain(), *(Plain(*flags, has_programs=True) for flags in with_programs)]


def test_a_queued_run_says_which_run_it_waits_for(lab):
    announce(lab, "lab")
    for _ in range(2):
        lab.post("/runs", builds=BUILDS, workloads="step")
    with lab.service.database.write() as session:
        jobs.claim(session, *jobs.with_run(session, 1), "lab", lab.testbed)
    progress = lab.client.get("/runs/2").json()["progress"]
    assert progress == "Waiting for its turn: lab is measuring step in run 1"
