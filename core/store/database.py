"""Opening the database, and its transactions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection as SqliteConnection
from zlib import crc32

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from pydantic_core import from_json
from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from torchtrend import files
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.settings import Settings
from torchtrend.store import runs

LOCKS = 0x746F_7263  # any number that no other user of the database takes
KEPT_CONNECTIONS = 15  # made as they are needed; beyond these, each read would connect afresh


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self._memo: dict[str, object] = {}  # for what readers keep of rows that never change
        self._turns: dict[str, threading.Lock] = {}
        self._sqlite = url.get_backend_name() == "sqlite"
        wait = {"timeout": 60} if self._sqlite else {"connect_timeout": 10}
        self.engine = create_engine(
            url,
            pool_size=KEPT_CONNECTIONS,
            pool_pre_ping=not self._sqlite,
            connect_args=wait,
            json_deserializer=from_json,
        )
        if self._sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
            self._reader = self.engine.execution_options(reading=True)
        else:
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Open a session with one consistent view, which holds up no writer."""
        with Session(self._reader, info={"memo": self._memo}) as session:
            yield session

    @contextmanager
    def write(self, *, brief: bool = False) -> Iterator[Session]:
        """Open a transaction. Postgres ends a `brief` one that stalls, which frees its locks."""
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            if brief and not self._sqlite:
                session.execute(text("SET LOCAL idle_in_transaction_session_timeout = '30s'"))
            yield session

    @contextmanager
    def alone(self, task: str) -> Iterator[None]:
        """Hold a task's lock across processes, without holding up other writers."""
        # Our own threads wait here. On Postgres each would else wait on a connection of the pool,
        # until none is left for the thread whose turn it is.
        with self._turns.setdefault(task, threading.Lock()):
            if self._sqlite:
                with files.locked(Path(f"{self.url.database}.{task}.lock")):
                    yield
                return
            with self.engine.begin() as connection:
                key = crc32(task.encode()) >> 1
                connection.execute(select(func.pg_advisory_xact_lock(LOCKS, key)))
                yield

    def migrate(self) -> None:
        """Bring the schema up to date. Of processes that start at once, the others wait."""
        with self.alone("migrate"), self.engine.begin() as connection:
            schema = MigrationContext.configure(connection).get_current_revision
            before = schema()
            command.upgrade(alembic_config(connection), "head")
            if schema() != before:
                runs.adopt_unfinished(Session(connection))


def open_database(settings: Settings) -> Database:
    url = database_url(settings)
    try:
        if settings.database_url is None:
            settings.home.mkdir(parents=True, exist_ok=True)
        database = Database(url)
        database.migrate()
    except (DBAPIError, OSError) as error:
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        setting = "TORCHTREND_DATABASE_URL" if settings.database_url else "TORCHTREND_HOME"
        shown = url.set(query={})  # a password may stand in the query too
        raise TorchtrendError(f"Cannot open {shown}: {reason}. Check {setting}.") from None
    except CommandError as error:
        raise TorchtrendError(
            f"The database was written by a newer torchtrend ({error}). "
            "Upgrade this one, or restore a back-up from before the upgrade."
        ) from None
    return database


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "torchtrend.db"))
    try:
        url = make_url(settings.database_url.get_secret_value().strip())
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise UsageError(
        "TORCHTREND_DATABASE_URL must look like postgresql://user:password@host/name "
        "or sqlite:///path/to/file.db."
    )


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "torchtrend.migrations:.")
    return config


def _configure_sqlite(connection: SqliteConnection, _: object) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves
    for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    """Begin a transaction. A writer locks at once, as it could not wait for that later."""
    reading = connection.get_execution_options().get("reading")
    connection.exec_driver_sql("BEGIN" if reading else "BEGIN IMMEDIATE")
