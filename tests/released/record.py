"""Writes this release's fixtures: `python -m tests.released.record NAME`. Never write one again.

database: A small database, filled through the product on scripted torch, and the API's answers.
queue: That database with a job still queued, and the job's workload file.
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

import pytest
from sqlalchemy import MetaData

from tests.released import interface
from tests.support.history import BUILDS, make_history
from tests.support.index import serve_index
from tests.support.product import add_scripted_torch, write_workloads
from tests.support.projects import TRAIN, write_project
from torchtrend.server.tasks import sweeper
from torchtrend.store import outbox, results, runs, tokens

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
PROJECT = {
    "pyproject.toml": """
        [tool.torchtrend.programs]
        train.command = "python train.py"
        torchless.command = "python -c pass"
        speed.pytest = ["test_speed.py"]
    """,
    "train.py": TRAIN,
    "test_speed.py": """
        import time, torch
        def test_slower():
            seconds = 0.002 if torch.__version__ == "2.8.0" else 0.01
            time.sleep(seconds)
            torch.op("aten::sort", seconds)
        def test_breaks():
            assert torch.__version__ == "2.8.0"
    """,
}
METRICS = """
NEW = torch.__version__ != "2.8.0"

@workload()
def leaky(device):
    kept, waits = [], [1 + 3 * NEW]
    def call():
        kept.append(b"x" * 2**13 * NEW)
        torch.op("aten::cat", 0.02 * (1 + NEW) + (waits.pop() if waits else 0))
    return call
"""


def own_pytest():
    """Files that make a wheel stand for the pytest that is installed here."""
    package = Path(pytest.__file__).parent
    files = {f"pytest/{file.name}": file.read_text() for file in package.glob("*.py")}
    return files | {"own_packages.pth": str(package.parent)}


def fill_with_other_kinds(lab):
    """Programs, tests, other metrics, a pruned run, and mail that waits to be sent."""
    team = lab.service.settings.workloads[0]
    write_workloads(team / "leaky.py", METRICS)
    project = write_project(team.with_name("acme"), PROJECT)
    lab.set(workloads=[team, project / "pyproject.toml"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        lab.set(smtp_url=f"smtp://127.0.0.1:{deaf.getsockname()[1]}", mail_from="tt@example.com")
        for cases in (["train", "torchless"], ["speed"], ["leaky"]):
            lab.run(*BUILDS[:2], workloads=cases)
    with lab.service.database.write() as session:
        results.prune(session, 1)
        runs.get(session, 1).pruned = True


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
    return {
        "tables": tables_of(lab.service.database.engine),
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
        index.add("pytest", "9.0.0", files=own_pytest())
        lab = make_history(index.settings(Path(folder), workloads=[Path(folder, "team")]))
        fill(lab)
        fill_with_other_kinds(lab)
        answers = {path: lab.client.get(path).json() for path in paths(lab)}
        fixtures = {
            "database": {"tables": tables_of(lab.service.database.engine), "answers": answers},
            "queue": queued(lab),
            "commands": interface.commands(),
            "revisions": interface.revisions(),
            "workloads": workloads(),
        }
    for kind, content in fixtures.items():
        text = re.sub(rf"{tempfile.gettempdir()}/[\w-]+", "", json.dumps(content, default=str))
        text = text.replace(sys.prefix, "")
        text = text.replace(f"@{socket.gethostname()}", "@host")
        with (HERE / f"{kind}-{name}.json.gz").open("xb") as file:
            file.write(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
