"""What any release has stored opens, whole, on SQLite and on Postgres."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from alembic import command
from fastapi.testclient import TestClient
from sqlalchemy import DateTime, MetaData, func, null, select

from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.server.tasks import background
from torchtrend.store.database import Database, alembic_config, database_url, open_database
from torchtrend.store.tables import Base

FIXTURES = sorted(Path(__file__).parent.glob("database-*.json.gz"))


def restore(settings, tables):
    """With the tables of the release that wrote them."""
    settings.home.mkdir()
    engine, metadata = Database(database_url(settings)).engine, MetaData()
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), tables.pop("alembic_version")[0]["version_num"])
        metadata.reflect(connection)
        for name, rows in tables.items():
            table = metadata.tables[name]
            for row in rows:
                values = {key: stored(table.c[key], value) for key, value in row.items()}
                connection.execute(table.insert().values(values))
    engine.dispose()


def stored(column, value):
    if value is not None and isinstance(column.type, DateTime):
        return datetime.fromisoformat(value).replace(tzinfo=UTC)
    return null() if value is None else value


def assert_holds(now, then, where):
    """Fields may have been added."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value, f"{where}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        # SQLite and Postgres may order names differently.
        for pair in zip(*(sorted(its, key=identity) for its in (now, then)), strict=True):
            assert_holds(*pair, f"{where}[]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


def identity(item):
    return [str(item.get(name)) for name in ("case", "build")] if isinstance(item, dict) else []


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: file.name)
def test_a_released_database_opens_whole(file, database_settings):
    released = json.loads(gzip.decompress(file.read_bytes()))
    restore(database_settings, released["tables"])
    service = Service(database_settings, open_database(database_settings))
    with service.database.read() as session:
        for name, rows in released["tables"].items():
            table = Base.metadata.tables[name]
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
    service.database.engine.dispose()
