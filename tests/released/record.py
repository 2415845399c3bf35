"""Writes this release's fixtures: `python -m tests.released.record NAME`. Never write one again.

A small database, filled through the product on scripted torch, with what the API answers of it;
and the OpenAPI document.
"""

import gzip
import json
import re
import socket
import sys
import tempfile
from pathlib import Path

from sqlalchemy import MetaData

from tests.support.history import BUILDS, make_history
from tests.support.index import serve_index
from tests.support.product import add_scripted_torch
from torchtrend.server.tasks import sweeper
from torchtrend.store import outbox, tokens

HERE = Path(__file__).parent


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


def main(name):
    with tempfile.TemporaryDirectory() as folder, serve_index() as index:
        add_scripted_torch(index, *BUILDS)
        lab = make_history(index.settings(Path(folder), workloads=[Path(folder, "team")]))
        fill(lab)
        metadata, engine = MetaData(), lab.service.database.engine
        metadata.reflect(engine)
        with engine.connect() as connection:
            tables = {
                table.name: [dict(row) for row in connection.execute(table.select()).mappings()]
                for table in metadata.sorted_tables
            }
        answers = {path: lab.client.get(path).json() for path in paths(lab)}
        text = json.dumps({"tables": tables, "answers": answers}, default=str)
        openapi = json.dumps(lab.client.app.openapi(), separators=(",", ":"))
    text = re.sub(rf"{tempfile.gettempdir()}/[\w-]+", "", text)
    text = text.replace(f"@{socket.gethostname()}", "@host")
    for kind, content in [("database", text), ("openapi", openapi)]:
        with (HERE / f"{kind}-{name}.json.gz").open("xb") as file:
            file.write(gzip.compress(content.encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
