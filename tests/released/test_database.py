"""What any release has stored opens, whole, on SQLite and on Postgres."""

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import func, select

from tests.released.fixtures import of_each_release, restore
from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.server.tasks import background
from torchtrend.store.database import open_database
from torchtrend.store.tables import Base

# The changelog tells users of these. Their figures are in `measurements`.
REMOVED = {"memory_grew"} | {
    f"{side}_{figure}"
    for side in ("baseline", "candidate")
    for figure in ("first_call_seconds", "peak_bytes")
}


def assert_holds(now, then, where):
    """Fields may have been added, and the decision's sentence reworded."""
    if isinstance(then, dict):
        if "slow_first_call" in str(then.get("findings")):
            then = with_first_calls_as_notes(then)
        if then.get("case") == "leaky":  # the release lost its op, and with that the op's users
            then = {name: value for name, value in then.items() if name != "used_by"}
        for name in then.keys() - REMOVED - {"sentence", "doubt"}:
            assert_holds(now[name], then[name], f"{where}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        # SQLite and Postgres may order names differently.
        for pair in zip(*(sorted(items, key=identity) for items in (now, then)), strict=True):
            assert_holds(*pair, f"{where}[]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


def with_first_calls_as_notes(report):
    gone = [finding for finding in report["findings"] if finding["kind"] == "slow_first_call"]
    return report | {
        "findings": [finding for finding in report["findings"] if finding not in gone],
        "notes": report["notes"] + ["{case} in {build}: {message}".format(**f) for f in gone],
    }


def identity(item):
    names = ("case", "build", "baseline")
    return [str(item.get(name)) for name in names] if isinstance(item, dict) else []


@of_each_release("database")
def test_a_released_database_opens_whole(released, database_settings):
    restore(database_settings, released["tables"])
    service = Service(database_settings, open_database(database_settings))
    with service.database.read() as session:
        for name in released["tables"].keys() - {"alembic_version"}:
            table, rows = Base.metadata.tables[name], released["tables"][name]
            kept = [row for row in rows if row.get("kind") != "slow_first_call"]
            assert len(session.execute(table.select()).all()) == len(kept), name
        uncharted = select(func.count()).where(~Base.metadata.tables["runs"].c.charted)
    background.chart_due(service)
    client = TestClient(create_app(service), base_url="http://127.0.0.1/api/v1")
    for path, answer in released["answers"].items():
        assert_holds(client.get(path).json(), answer, path)
    assert len(client.get("/testbeds").json()["items"][0]["builds"]) == 4
    assert client.get("/findings").json()["items"] and client.get("/mails/1/html").is_success
    with service.database.read() as session:
        assert session.scalar(uncharted) == 0
    service.database.engine.dispose()
