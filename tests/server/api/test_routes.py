"""The API in this process, with no worker."""

import json
from datetime import timedelta

import pytest
import redis
from fastapi.testclient import TestClient

from tests.support.services import free_port
from torchtrend.dashboard.app import create_dashboard
from torchtrend.model.testbeds import Testbed
from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.server.tasks import sweeper
from torchtrend.store import jobs, workers
from torchtrend.store.columns import now
from torchtrend.store.database import open_database

RUN = {"builds": ["2.8.0", "2.9"], "workloads": ["token_logprobs"]}
TESTBED = Testbed("cpu", 1)


@pytest.fixture
def service(tmp_path, scripted_index, redis_url):
    settings = scripted_index.settings(tmp_path, broker_url=redis_url)
    return Service(settings, open_database(settings))


@pytest.fixture
def client(service):
    app = create_app(service, create_dashboard())
    return TestClient(app, base_url="http://127.0.0.1/api/v1")


def test_a_run_is_accepted_with_its_address_and_says_what_it_waits_for(client):
    answer = client.post("/runs", json=RUN | {"device": "cuda", "pool": "h100"})
    assert (answer.status_code, answer.headers["Location"]) == (202, "/api/v1/runs/1")
    assert answer.json() == client.get("/runs/1").json()
    assert [build["name"] for build in answer.json()["builds"]] == ["2.8.0", "2.9.1"]
    assert answer.json()["progress"].endswith("torchtrend worker --device cuda --pool h100")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"workloads": ["token_logprob"]}, "Closest: token_logprobs"),
        ({"workloads": ["/etc/passwd"]}, "No workload"),
        ({"workloads": ["\0\ud800"]}, ""),
        ({"builds": ["2.8.0", "lastest"]}, "latest"),
        ({"builds": ["2.8.0", "2.9.0 --pre"]}, "'2.9.0 --pre' is not a build"),
        ({"builds": ["2.8.0", "2.9.0 --index-url=x"]}, "is not a build"),
        ({"builds": ["2.8.0", "/usr/bin/python3"]}, "command line only"),
        ({"builds": [2.9, 2.10]}, "2.10 would arrive as 2.1"),
        ({"builds": ["2.8.0"]}, "from 2 to"),
        ({"baseline": "2.10.0"}, "not a build of this run"),
        ({"device": "mps"}, "not a device"),
        ({"threads": 0}, "threads must be"),
        ({"budget_seconds": -1}, "positive"),
        ({"pool": "a b"}, "pool"),
        ({"stmt": "import os"}, "stmt: Extra inputs"),
    ],
)
def test_a_wrong_request_gets_422_with_the_reason(client, change, reason):
    body = json.dumps(RUN | change)
    answer = client.post("/runs", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, reason in answer.json()["detail"]) == (422, True), answer.text
    assert client.get("/runs").json() == {"items": [], "next": None}


def test_a_request_that_is_sent_again_starts_no_second_run(client):
    key = {"Idempotency-Key": "ci-41"}
    assert [client.post("/runs", json=RUN, headers=key).json()["id"] for _ in "ab"] == [1, 1]
    assert client.post("/runs", json=RUN | {"threads": 2}, headers=key).status_code == 422


def test_runs_are_paged_newest_first(client):
    for _ in range(3):
        client.post("/runs", json=RUN)
    first = client.get("/runs?limit=2").json()
    second = client.get(first["next"].removeprefix("/api/v1")).json()
    assert [run["id"] for run in first["items"] + second["items"]] == [3, 2, 1]
    assert second["next"] is None


def test_a_queued_run_can_be_cancelled_twice(client):
    client.post("/runs", json=RUN)
    assert [client.post("/runs/1/cancel").json()["state"] for _ in "ab"] == ["cancelled"] * 2


def test_cases_are_listed(client):
    page = client.get("/workloads?selector=forum&device=cuda&limit=1").json()
    assert page["items"][0]["suites"][0] == "forum" and "offset=1" in page["next"]


@pytest.mark.parametrize("path", ["/runs/9", f"/runs/{10**30}", "/nothing", ""])
def test_what_does_not_exist_is_a_json_404_and_not_the_dashboard(client, path):
    answer = client.get(path)
    assert answer.status_code == 404 and answer.json()["detail"]


def test_the_docs_and_health_check_answer(client):
    assert client.get("http://127.0.0.1/healthz").json() == {"status": "ok"}
    assert "https://" not in client.get("http://127.0.0.1/docs").text
    assert "/api/v1/runs/{id}" in client.get("http://127.0.0.1/openapi.json").json()["paths"]


def test_a_run_is_accepted_while_the_broker_is_down(tmp_path, scripted_index):
    settings = scripted_index.settings(tmp_path, broker_url=f"redis://127.0.0.1:{free_port()}")
    client = TestClient(create_app(Service(settings, open_database(settings))), "http://localhost")
    assert client.post("/api/v1/runs", json=RUN).json()["state"] == "queued"


def age(service, claim):
    with service.database.write() as session:
        job, run = jobs.with_run(session, 1)
        if claim:
            jobs.claim(session, job, run, "dead", TESTBED)
        job.touched_at = now() - timedelta(minutes=5)


def test_a_lost_message_is_sent_again_once_a_worker_is_idle(client, service, redis_url):
    client.post("/runs", json=RUN)
    broker = redis.Redis.from_url(redis_url)
    broker.flushall()
    age(service, claim=False)
    sweeper.sweep(service)
    assert broker.llen("cpu.p") == 0
    with service.database.write() as session:
        workers.announce(session, "idle", "p", "cpu", TESTBED)
    sweeper.sweep(service)
    sweeper.sweep(service)
    assert broker.llen("cpu.p") == 1


def test_a_job_that_goes_quiet_is_queued_again_until_it_has_lost_three_workers(client, service):
    client.post("/runs", json=RUN)
    states = []
    for _ in range(3):
        age(service, claim=True)
        sweeper.sweep(service)
        states.append(client.get("/runs/1").json()["state"])
    assert states == ["running", "running", "failed"]
    assert "3 workers died" in client.get("/runs/1").json()["error"]
