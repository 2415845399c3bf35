"""The shipped history of releases. It has a database of its own, so it can mix with nothing."""

import gc
import hashlib
import os
import subprocess
import sys
from importlib.resources import files as package_files
from pathlib import Path

from sqlalchemy import URL, MetaData, text

from torchtrend import __version__, files
from torchtrend.bundles import importing, packing
from torchtrend.errors import TorchtrendError
from torchtrend.model.metrics import Metric
from torchtrend.store.database import Database
from torchtrend.store.tables import Base, JobRow, RegressionRow, RunRow, TestbedRow

BUNDLE = package_files(__package__) / "reference.bundle"
# Its ids lie beyond any of a team's, so an id in an address says which database is meant.
IDS_FROM = 10**9
TABLES_IN_ADDRESSES = RunRow, JobRow, RegressionRow, TestbedRow
# What was worth a check, and a maintainer's time.
CHECKED_SLOWDOWN, CHECKED_SLOWDOWN_IN_OPS = 0.2, 0.5
UNCHECKED_METRICS: list[Metric] = ["peak_memory", "first_call"]  # both grow with torch's imports


def is_reference(id: int | None) -> bool:
    return id is not None and id > IDS_FROM


def open_reference(folder: Path, packed: bytes) -> Database:
    """Return the database of a bundle. It is made once, and replaces any other in the folder."""
    columns = [str(column) for table in Base.metadata.sorted_tables for column in table.columns]
    digest = hashlib.sha256(packed + repr([__version__, columns]).encode()).hexdigest()
    file = folder / f"{digest[:16]}.db"
    with files.locked(folder / "lock"):
        if not file.exists():
            for old in folder.glob("*.db*"):
                old.unlink()
            draft = folder / f"draft-{os.getpid()}.db"
            _create_in_a_child(draft, packed)
            draft.rename(file)
    return _database(file)


def _create_in_a_child(file: Path, packed: bytes) -> None:
    """Importing takes hundreds of megabytes, which a server's own process would never give back."""
    command = [sys.executable, "-P", "-m", __name__, str(file)]
    if (done := subprocess.run(command, input=packed, capture_output=True)).returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TorchtrendError(reason or f"Its import ended with status {done.returncode}.")


def _create(file: Path, packed: bytes) -> None:
    database, schema = _database(file), MetaData()
    for table in Base.metadata.sorted_tables:
        table.to_metadata(schema).dialect_options["sqlite"]["autoincrement"] = True
    with database.engine.begin() as connection:
        schema.create_all(connection)
        starts = [{"name": table.__tablename__, "id": IDS_FROM} for table in TABLES_IN_ADDRESSES]
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :id)"), starts)
    importing.add(database, packing.unpack(packed), shipped=True)
    database.engine.dispose()  # which moves the write-ahead log into the file


def _database(file: Path) -> Database:
    return Database(URL.create("sqlite", database=str(file)))


if __name__ == "__main__":
    gc.disable()  # it would search millions of new objects for cycles, over and over
    _create(Path(sys.argv[1]), sys.stdin.buffer.read())
