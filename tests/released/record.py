"""Writes this release's fixtures: `python -m tests.released.record NAME`. Never write one again.

database: A small database, filled through the product on scripted torch, and the API's answers.
queue: That database with a job still queued, the job's message, and its workload file.
openapi: The OpenAPI document.
commands: Every command's arguments and flags, and the settings.
revisions: The revision of every built-in case, which decides its series.
workloads: The examples of workload files, and the cases that they give.
"""

import gzip
import json
import re
import socket
import sys
import tempfile
from pathlib import Path

from sqlalchemy import MetaData, create_engine

from tests.released import interface
from tests.support.history import BUILDS, make_history
from tests.support.index import serve_index
from tests.support.product import add_scripted_torch
from torchtrend.server.tasks import sweeper
from torchtrend.store import outbox, tokens

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


def fill(lab):
    lab.client.patch("/regressions/1", json={"state": "acknowledged", "note": "Told upstream: é"})
    lab.post("/rules", pattern="step", threshold=0.2)
    lab.post("/watches", workloads="team", paused=True)
    lab.post("/subscriptions", email="team@example.com", min_change=0.1)
    lab.post("/bisections", good=BUILDS[0], bad=BUILDS[2], workloads="fragile")
    lab.settle()
    sweeper.sweep(lab.service)
    lab.post("/runs/{id}/cancel".format(**lab.post("/runs", builds=BUILDS[:2], workloads="rows")))
    with lab.service.database.write() as session:
        outbox.opt_out(session, "gone@example.com")
        tokens.create(session, "ci")


def paths(lab):
    yield from ["/runs", "/regressions", "/regressions/groups", "/rules", "/watches"]
    yield from ["/subscriptions", "/bisections/1", "/trends?op=sort", "/trends?case=fragile"]
    for run in lab.items("/runs"):
        yield from (f"/runs/{run['id']}{part}" for part in ("", "/jobs", "/locks", "/samples.json"))
    yield from (f"/regressions/{one['id']}" for one in lab.items("/regressions"))


def tables_of(engine):
    metadata = MetaData()
    metadata.reflect(engine)
    with engine.connect() as connection:
        return {
            table.name: [dict(row) for row in connection.execute(table.select()).mappings()]
            for table in metadata.sorted_tables
        }


def queued(lab):
    lab.post("/runs", builds=BUILDS[2:], workloads="rows")
    broker = create_engine(lab.service.celery.conf.broker_url.removeprefix("sqla+"))
    return {
        "tables": tables_of(lab.service.database.engine),
        "message": tables_of(broker)["kombu_message"][-1]["payload"],
        "workloads": (lab.service.settings.workloads[0] / "w.py").read_text(),
    }


def workloads():
    texts = {file.name: file.read_text() for file in sorted(EXAMPLES.glob("*.py"))}
    files = {name: text for name, text in texts.items() if "@workload" in text}
    return {"files": files, "cases": interface.own_cases(files)}


def main(name):
    if any(HERE.glob(f"*-{name}.json.gz")):
        sys.exit(f"{name} has been recorded already, and a record is never written again.")
    with tempfile.TemporaryDirectory() as folder, serve_index() as index:
        add_scripted_torch(index, *BUILDS)
        lab = make_history(index.settings(Path(folder), workloads=[Path(folder, "team")]))
        fill(lab)
        answers = {path: lab.client.get(path).json() for path in paths(lab)}
        fixtures = {
            "database": {"tables": tables_of(lab.service.database.engine), "answers": answers},
            "queue": queued(lab),
            "openapi": lab.client.app.openapi(),
            "commands": interface.commands(),
            "revisions": interface.revisions(),
            "workloads": workloads(),
        }
    for kind, content in fixtures.items():
        text = re.sub(rf"{tempfile.gettempdir()}/[\w-]+", "", json.dumps(content, default=str))
        text = text.replace(f"@{socket.gethostname()}", "@host")
        with (HERE / f"{kind}-{name}.json.gz").open("xb") as file:
            file.write(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
