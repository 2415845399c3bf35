"""Reading what releases have left in this folder."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import DateTime, MetaData, func, null, select

from torchtrend.store.database import Database, alembic_config, database_url


def of_each_release(kind):
    """Gives a test the argument `released`."""
    files = sorted(Path(__file__).parent.glob(f"{kind}-*.json.gz"))
    assert files
    contents = [json.loads(gzip.decompress(file.read_bytes())) for file in files]
    return pytest.mark.parametrize("released", contents, ids=[file.name for file in files])


def restore(settings, tables):
    """With the tables of the release that wrote them."""
    settings.home.mkdir()
    tables = dict(tables)
    version = tables.pop("alembic_version")
    engine, metadata = Database(database_url(settings)).engine, MetaData()
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), version[0]["version_num"])
        metadata.reflect(connection)
        for name, rows in tables.items():
            table = metadata.tables[name]
            for row in rows:
                values = {key: stored(table.c[key], value) for key, value in row.items()}
                connection.execute(table.insert().values(values))
            if engine.dialect.name == "postgresql" and "id" in table.c:  # as pg_restore does
                sequence = func.pg_get_serial_sequence(name, "id")
                connection.execute(select(func.setval(sequence, func.max(table.c.id))))
    engine.dispose()


def stored(column, value):
    if value is not None and isinstance(column.type, DateTime):
        return datetime.fromisoformat(value).replace(tzinfo=UTC)
    return null() if value is None else value
