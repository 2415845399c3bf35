"""Server and worker as processes: embedded, and on Postgres and Redis."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.product import gone, probes_of, write_workloads
from tests.support.services import wait_for
from torchtrend.server.tasks import retention

pytestmark = pytest.mark.slow

WORKLOADS = """
@workload()
def doubled(device):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 2e-3)

@workload()
def held(device):
    gate = os.path.join(os.path.dirname(__file__), "open")
    return lambda: torch.spend(1e-3) if os.path.exists(gate) else time.sleep(999)
"""
BUILDS = ["2.8.0", "2.9.0"]


@pytest.fixture(autouse=True)
def team(product):
    return write_workloads(product.folder / "team" / "w.py", WORKLOADS)


@pytest.fixture(params=[pytest.param("embedded", marks=pytest.mark.thorough), "postgres and redis"])
def either(request, product):
    if request.param != "embedded":
        product.variables["TORCHTREND_DATABASE_URL"] = request.getfixturevalue("postgres_url")
        product.variables["TORCHTREND_BROKER_URL"] = request.getfixturevalue("redis_url")
    return product


def test_a_run_goes_through_the_queue_and_a_cancelled_one_frees_the_worker(either):
    with either.serving() as server:
        server.post("/runs", builds=BUILDS, workloads=["held"])
        probes = wait_for(lambda: probes_of(server.process))
        server.post("/runs", builds=BUILDS, workloads=["doubled"])
        assert server.post("/runs/1/cancel")["state"] == "cancelled"
        report = server.outcome(2)
        assert (report["state"], report["comparisons"][0]["verdict"]) == ("finished", "slower")
        assert all(map(gone, probes))
        assert "torch==2.8.0" in server.get("/runs/2/locks")["items"][0]["requirements"]
        assert server.get("/workers")["items"][0]["pool"] == report["pool"]
        local = either.compare(*BUILDS, "-w", "doubled").report
        assert server.get(f"/runs/{local['id']}") == local


def test_a_worker_that_is_stopped_hands_its_job_to_the_next(either):
    with either.serving("--no-worker") as server:
        server.post("/runs", builds=BUILDS, workloads=["held"], pool="lab")
        with either.running("worker", "--pool", "lab") as worker:
            probes = wait_for(lambda: probes_of(worker))
        assert all(map(gone, probes)) and server.get("/workers")["items"] == []
        (either.folder / "team" / "open").touch()
        with either.running("worker", "--pool", "lab"):
            assert server.outcome(1)["comparisons"][0]["verdict"] == "same"


def test_a_worker_with_other_workload_files_does_not_measure_something_else(product, team):
    with product.serving("--no-worker") as server:
        server.post("/runs", builds=BUILDS, workloads=["doubled"])
        team.write_text(team.read_text().replace("2e-3", "3e-3"))
        with product.running("worker"):
            assert "has another revision of doubled" in server.outcome(1)["error"]


def test_the_demo_queues_the_two_latest_releases_on_an_empty_database_only(product):
    with product.serving("--demo", "--no-worker") as server:
        (run,) = server.get("/runs")["items"]
    assert ([b["name"] for b in run["builds"]], run["workloads"]) == (
        ["2.9.1", "2.10.0"],
        ["quick"],
    )
    assert re.search(r"downloads torch 2.9.1 .* torch 2.10.0", product.log("serve"))
    assert f"{server.address}/runs/1" in product.log("serve")
    with product.serving("--demo", "--no-worker") as server:
        assert len(server.get("/runs")["items"]) == 1
        taken = product.run("serve", "--port", server.address.rpartition(":")[2])
    assert taken.returncode == 2 and "already in use" in taken.stdout


def test_the_embedded_queue_forgets_what_it_has_delivered_and_keeps_the_rest(lab):
    for _ in "ab":
        lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    with lab.service.celery.connection_for_read() as connection:
        assert connection.default_channel.basic_get("cpu", no_ack=True)
    retention.prune(lab.service)
    with closing(sqlite3.connect(lab.service.settings.home / "queue.db")) as queue:
        assert queue.execute("SELECT visible FROM kombu_message").fetchall() == [(1,)]
