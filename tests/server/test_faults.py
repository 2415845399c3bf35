"""Real processes that are killed, paused and cut off in the middle of a job."""

import resource
import signal
import time
from contextlib import ExitStack
from datetime import timedelta
from itertools import count

import psutil
import pytest
import requests
from kombu import Connection
from sqlalchemy import update

from tests.support.index import serve_index
from tests.support.product import (
    SCRIPTED_TORCH,
    Product,
    add_scripted_torch,
    gone,
    probes_of,
    write_workloads,
)
from tests.support.services import postgres_server, redis_server, wait_for
from torchtrend.runs import queue
from torchtrend.settings import Settings
from torchtrend.store import results, runs
from torchtrend.store.columns import now
from torchtrend.store.database import open_database
from torchtrend.store.tables import JobRow

# From its third round on, it waits until the test lets it go.
WORKLOADS = """
import pathlib
HERE = pathlib.Path(__file__).parent

@workload()
def held(device):
    with (HERE / "set-ups").open("a") as marks:
        marks.write("x")
    while len((HERE / "set-ups").read_text()) > 6 and not (HERE / "go").exists():
        time.sleep(0.02)
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 2e-3)
"""


class Fleet:
    def __init__(self, stack, folder, envs, embedded):
        self.stack, self.team, self.embedded = stack, folder / "team", embedded
        write_workloads(self.team / "w.py", WORKLOADS)
        self.index = stack.enter_context(serve_index())
        add_scripted_torch(self.index, "2.8.0", "2.9.0")
        own = {"envs": envs, "workloads": self.team, "turns": folder / "turns"}
        if not embedded:
            self.postgres = stack.enter_context(postgres_server())
            self.redis = stack.enter_context(redis_server())
            own["database_url"] = f"{self.postgres.address}/postgres"
            own["broker_url"] = self.redis.address
        variables = {f"TORCHTREND_{name.upper()}": str(value) for name, value in own.items()}
        self.product = Product(folder, self.index.variables(folder) | variables)
        self.settings = Settings(home=folder / "home", **own | {"workloads": [self.team]})
        self.add_worker()
        self.serve()
        self.database = open_database(self.settings)
        self.server.post("/rules", pattern="all", muted=True)

    def serve(self):
        self.server = self.stack.enter_context(self.product.serving("--no-worker"))

    def add_worker(self):
        self.worker = self.stack.enter_context(self.product.running("worker"))

    def start_job(self, *more_builds):
        """Returns once two rounds are stored, and the third is under way."""
        (self.team / "go").unlink(missing_ok=True)
        (self.team / "set-ups").write_text("")
        builds = ["2.8.0", "2.9.0", *more_builds]
        self.run = self.server.post("/runs", builds=builds, workloads="held")["id"]
        wait_for(lambda: len((self.team / "set-ups").read_text()) >= 8)
        self.probes = probes_of(self.worker)

    def go(self):
        (self.team / "go").touch()

    def skip_the_wait(self):
        """As if 45 s had gone by since the last heartbeat."""
        with self.database.write() as session:
            quiet = update(JobRow).where(JobRow.state == "running")
            session.execute(quiet.values(touched_at=now() - timedelta(seconds=45)))

    def job(self):
        return self.server.get(f"/runs/{self.run}/jobs")["items"][0]

    def assert_whole(self, attempts):
        self.go()
        report = self.server.outcome(self.run)
        (found,) = report["comparisons"]
        assert (report["state"], found["verdict"], found["rounds"]) == ("finished", "slower", 6)
        with self.database.read() as session:
            stored = [(build, one.round) for _, build, one in results.samples(session, self.run)]
        assert len(stored) == len(set(stored)) <= 13 and self.job()["attempt"] == attempts
        wait_for(lambda: all(map(gone, self.probes)) and not probes_of(self.worker), 30)
        return report


@pytest.fixture(
    scope="module",
    params=[pytest.param("embedded", marks=pytest.mark.thorough), "postgres and redis"],
)
def fleet(request, tmp_path_factory, scripted_envs):
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("fleet")
        yield Fleet(stack, folder, scripted_envs, request.param == "embedded")


full_stack = pytest.mark.parametrize("fleet", ["postgres and redis"], indirect=True)
_versions = (f"2.9.{patch}" for patch in count(50))


def test_the_worker_is_killed(fleet):
    fleet.start_job()
    fleet.worker.kill()
    fleet.worker.wait()
    fleet.add_worker()
    fleet.skip_the_wait()
    fleet.assert_whole(attempts=2)
    path = f"{fleet.server.address}/api/v1/jobs/{fleet.job()['id']}/log"
    log = requests.get(path, timeout=60).text
    assert log.index("went quiet") < log.index("Attempt 2") < log.index("Finished")


@pytest.mark.parametrize("fork_servers", [False, True])
def test_a_probe_or_its_fork_server_is_killed(fleet, fork_servers):
    fleet.start_job()
    next(p for p in fleet.probes if (p.ppid() == fleet.worker.pid) == fork_servers).kill()
    fleet.assert_whole(attempts=1)


def test_the_server_is_killed(fleet):
    fleet.start_job()
    fleet.server.process.kill()
    fleet.go()
    fleet.serve()
    fleet.assert_whole(attempts=1)


def test_a_paused_worker_loses_its_job_and_writes_nothing_when_it_wakes(fleet):
    fleet.start_job()
    sleeper = fleet.worker
    with fleet.database.write():  # SQLite could not take its lock back from a paused process
        sleeper.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED)
    fleet.skip_the_wait()
    fleet.go()
    fleet.add_worker()
    report = fleet.server.outcome(fleet.run)
    sleeper.send_signal(signal.SIGCONT)
    wait_for(lambda: f"job {fleet.job()['id']}: Given up" in fleet.product.log("worker"))
    assert fleet.assert_whole(attempts=2) == report
    sleeper.terminate()
    sleeper.wait()


def test_a_message_comes_twice_and_again_after_the_visibility_timeout(fleet):
    fleet.start_job()
    with fleet.database.read() as session:
        again = queue.celery_app(fleet.settings), runs.get(session, fleet.run), fleet.job()["id"]
    assert queue.wake(*again)
    if not fleet.embedded:
        options = {"visibility_timeout": 0}
        with Connection(fleet.redis.address, transport_options=options) as connection:
            wait_for(lambda: connection.default_channel.client.exists("unacked"))
            connection.default_channel.qos.restore_visible(interval=1)
            assert not connection.default_channel.client.exists("unacked")
    fleet.assert_whole(attempts=1)
    assert queue.wake(*again)
    time.sleep(2)
    fleet.assert_whole(attempts=1)


def test_cancel_ends_the_probes_and_keeps_what_was_measured(fleet):
    fleet.start_job()
    report = fleet.server.post(f"/runs/{fleet.run}/cancel")
    assert (report["state"], report["comparisons"][0]["rounds"]) == ("cancelled", 2)
    wait_for(lambda: all(map(gone, fleet.probes)), 30)


@full_stack
def test_redis_goes_down_during_a_job_and_comes_back_empty(fleet):
    fleet.start_job()
    fleet.redis.stop()
    fleet.assert_whole(attempts=1)
    fleet.run = fleet.server.post("/runs", builds=["2.8.0", "2.9.0"], workloads="held")["id"]
    fleet.redis.start()
    fleet.assert_whole(attempts=1)


@full_stack
def test_postgres_is_down_when_a_round_ends(fleet):
    fleet.start_job()
    fleet.postgres.stop()
    fleet.go()
    assert fleet.server.get("/runs")["detail"] == "The database is down."
    time.sleep(3)
    fleet.postgres.start()
    fleet.assert_whole(attempts=1)


@pytest.mark.parametrize("fault", ["index", "disk"])
def test_an_environment_that_breaks_off_harms_neither_this_run_nor_the_next(fleet, fault):
    version, worker = next(_versions), psutil.Process(fleet.worker.pid)
    source = SCRIPTED_TORCH.replace('"0.0.0"', repr(version), 1)
    fleet.index.add_torch(version, source=source, ballast_bytes=30 * 2**20)

    def break_off(filename):
        if version in filename:
            raise ConnectionError

    if fault == "index":
        fleet.index.before_download = break_off
    else:  # writes fail from 20 MiB on, as they do on a full disk
        worker.rlimit(resource.RLIMIT_FSIZE, (20 * 2**20, resource.RLIM_INFINITY))
    fleet.start_job(version)
    assert fleet.assert_whole(attempts=1)["builds"][2]["error"]
    fleet.index.before_download = lambda filename: None
    worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    again = fleet.server.post("/runs", builds=["2.9.0", version], workloads="held")["id"]
    assert fleet.server.outcome(again)["comparisons"][0]["verdict"] == "same"
