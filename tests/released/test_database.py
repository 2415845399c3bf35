"""What any release has stored opens, whole, on SQLite and on Postgres."""

import copy

import pytest
from fastapi.testclient import TestClient
from packaging.version import Version
from sqlalchemy import func, select

from tests.released.fixtures import of_each_release, restore
from torchtrend import __version__
from torchtrend.runs import reports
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
# These follow from the stored comparisons, and the answers below show what comes of them.
MADE_ANEW = ("links", "steps", "series", "readings", "findings")
# For rules about JSON alone, which no database changes.
on_sqlite = pytest.mark.parametrize("database_settings", ["sqlite"], indirect=True)


def assert_holds(now, then, where):
    """Fields may have been added, and the decision's sentence reworded."""
    if isinstance(then, dict):
        if then.get("case") == "leaky":  # the release lost its op, and with that the op's users
            then = {name: value for name, value in then.items() if name != "used_by"}
        if isinstance(then.get("outputs"), dict):  # a measurement, which now has them in `results`
            verdicts = {"agree": "round_off", "differ": "changed"}
            then = dict(then)
            outputs, differences = then.pop("outputs"), then.pop("differences", {})
            then["results"] = {
                build: {"verdict": verdicts[word], "reason": differences.get(build)}
                for build, word in outputs.items()
                if word in verdicts
            }
        for name in then.keys() - REMOVED - {"sentence", "doubt"}:
            assert_holds(now[name], then[name], f"{where}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        # SQLite and Postgres may order names differently.
        for pair in zip(*(sorted(items, key=identity) for items in (now, then)), strict=True):
            assert_holds(*pair, f"{where}[]")
    else:
        slack = 1e-3 if where.startswith("/trends") else 1e-6  # their links were then averaged
        assert now == (pytest.approx(then, rel=slack) if isinstance(then, float) else then), where


def identity(item):
    names = ("case", "build", "baseline")
    return [str(item.get(name)) for name in names] if isinstance(item, dict) else []


@of_each_release("database")
def test_todays_version_is_newer_than_any_release(released):
    assert all(Version(run["version"]) < Version(__version__) for run in released["tables"]["runs"])


@on_sqlite
@of_each_release("database-0008")
def test_a_grown_peak_and_a_slow_first_call_become_notes(released, database_settings):
    tables = copy.deepcopy(released["tables"])
    row, job = tables["comparisons"][0], tables["jobs"][0]
    peaks = {"baseline_peak_bytes": 10 * 2**20, "candidate_peak_bytes": 30 * 2**20}
    row["comparison"] |= {"memory_grew": True, "metrics": [], **peaks}
    finding = {"kind": "slow_first_call", "case": "c", "build": "b", "message": "It takes 2 s."}
    job["findings"].append(finding)
    restore(database_settings, tables)
    database = open_database(database_settings)
    assert reports.report(database, job["run_id"]).notes[-2:] == [
        "The peak memory of {case} grew from 10.0 MiB in {baseline} to 30.0 MiB in "
        "{candidate}.".format(**row),
        "c in b: It takes 2 s.",
    ]
    database.engine.dispose()


@of_each_release("database-0008")
def test_a_job_that_met_a_full_disk_is_marked(released, database_settings):
    tables = copy.deepcopy(released["tables"])
    job = tables["jobs"][0]
    job |= {"state": "failed", "error": "Cannot write: No space left on device"}
    restore(database_settings, tables)
    database = open_database(database_settings)
    assert [gap.kind for gap in reports.report(database, job["run_id"]).decision.gaps] == [
        "disk_full"
    ]
    database.engine.dispose()


@on_sqlite
@of_each_release("database")
@pytest.mark.parametrize("seconds", [None, 0.0])
@pytest.mark.thorough
def test_a_comparison_that_lacks_its_time_opens(released, database_settings, seconds):
    tables = copy.deepcopy(released["tables"])
    for row in tables["comparisons"]:
        row["comparison"]["baseline_seconds"] = seconds
    restore(database_settings, tables)
    database = open_database(database_settings)
    report = reports.report(database, tables["jobs"][0]["run_id"])
    assert report.comparisons and not any(comparison.time for comparison in report.comparisons)
    database.engine.dispose()


@of_each_release("database")
def test_a_released_database_opens_whole(released, database_settings):
    restore(database_settings, released["tables"])
    service = Service(database_settings, open_database(database_settings))
    with service.database.read() as session:
        for name in released["tables"].keys() - {"alembic_version", *MADE_ANEW}:
            table, rows = Base.metadata.tables[name], released["tables"][name]
            assert len(session.execute(table.select()).all()) == len(rows), name
        uncharted = select(func.count()).where(~Base.metadata.tables["runs"].c.charted)
    background.chart_due(service)
    client = TestClient(create_app(service), base_url="http://127.0.0.1/api/v1")
    for path, answer in released["answers"].items():
        assert_holds(client.get(path).json(), answer, path)
    assert len(client.get("/testbeds").json()["items"][0]["builds"]) == 4
    assert client.get("/findings").json()["items"] and client.get("/mails/1/html").is_success
    with service.database.read() as session:
        assert session.scalar(uncharted) == 0
        for name in ("series", "readings", "findings"):
            table, rows = Base.metadata.tables[name], released["tables"].get(name, [])
            assert len(session.execute(table.select()).all()) >= len(rows), name
    service.database.engine.dispose()
