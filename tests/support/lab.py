"""The service and a worker in the test's own process, taking turns when the test says so."""

import json
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from fastapi.testclient import TestClient

from tests.support.product import write_workloads
from torchtrend.server.api.app import create_app
from torchtrend.server.mail import send
from torchtrend.server.service import Service
from torchtrend.server.tasks import background
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
from torchtrend.store.tables import WorkerRow
from torchtrend.worker import claim
from torchtrend.worker.job import Worker
from torchtrend.worker.machine import Machine

# Times come from a file, so that a test can change them without editing a workload.
WORKLOADS = """
import json, pathlib

def declare(name, op, params=None):
    @workload(name=name, op=op, params=params, suites="team")
    def case(device, **_):
        millis = json.loads(pathlib.Path(__file__).with_name("millis.json").read_text())
        mine = millis.get(name, {}).get(torch.__version__, 1)
        return lambda: torch.op("aten::sort", mine * 1e-3)

declare("rows", "sort", {"shape": ["wide", "<b>tall</b>"]})
declare("step", None)
"""


def write_team(folder):
    return write_workloads(folder / "w.py", WORKLOADS).parent


@cache
def _empty_database():
    """Return the bytes of a SQLite file that has been through the migrations."""
    with tempfile.TemporaryDirectory() as home:
        open_database(Settings(home=home)).engine.dispose()
        return Path(home, "torchtrend.db").read_bytes()


@cache
def _routes():
    """Return routes that all labs share, since FastAPI takes most of a second to build them."""
    return create_app(None).router.routes


class Lab:
    def __init__(self, settings):
        if settings.database_url is None and not (file := settings.home / "torchtrend.db").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_empty_database())
        self.service = Service(settings, open_database(settings))
        app = create_app(self.service)
        app.router.routes = _routes()
        self.client = TestClient(app, base_url="http://127.0.0.1/api/v1")
        self.machine = Machine.open("cpu")
        self.testbed = self.machine.testbed(1)
        self.cost()

    def set(self, **settings):
        changed = type(self.service.settings)(**self.service.settings.model_dump() | settings)
        self.service = self.client.app.state.service = replace(self.service, settings=changed)

    def cost(self, **millis):
        """Set the milliseconds that a call takes, by workload and then by version."""
        (self.service.settings.workloads[0] / "millis.json").write_text(json.dumps(millis))

    def post(self, path, **body):
        answer = self.client.post(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def items(self, path, **query):
        answer = self.client.get(path, params=query)
        assert answer.is_success, answer.text
        return answer.json()["items"]

    def run(self, *builds, workloads="team", **more):
        self.post("/runs", builds=builds, workloads=workloads, **more)
        self.settle()

    def work(self, show=len):
        """Measure all queued jobs, and return how many there were."""
        settings, database = self.service.settings, self.service.database
        me = WorkerRow(name="lab", pool="lab", device="cpu", testbed=self.testbed)
        cases, cut_in = partial(claim.own_cases, settings), partial(claim.cut_in, database, me)
        worker = Worker("lab", settings, database, self.machine, cases, show, cut_in)
        return claim.take_jobs(worker, me)

    def settle(self):
        """Do all the work that is due: jobs, reviews, charts and mail."""
        background.review_due(self.service)
        while self.work():
            background.review_due(self.service)
        background.chart_due(self.service)
        self.send_mail()

    def send_mail(self):
        for sender in send.senders(self.service):
            sender(self.service)
