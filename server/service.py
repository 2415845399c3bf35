"""The settings, database, broker and address of a running server."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from celery import Celery
from sqlalchemy.exc import OperationalError

from torchtrend.bundles.reference import is_reference
from torchtrend.catalog import Catalog, list_catalog
from torchtrend.errors import UsageError
from torchtrend.history import testbeds
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.cases import Case
from torchtrend.runs import queue
from torchtrend.server.services.available_builds import AvailableBuilds
from torchtrend.settings import Settings
from torchtrend.store import charts
from torchtrend.store.database import Database


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    address: str = "http://127.0.0.1:8000"
    exposed: bool = False  # true if it listens on more than loopback
    reference: Future[Database | None] | None = None  # which takes a while at the first start

    def database_of(self, id: int | None) -> Database:
        """Return the database that has the run, job, regression or testbed of an id."""
        shipped = self.reference.result() if self.reference and is_reference(id) else None
        return shipped or self.database

    def database_to_change(self, id: int) -> Database:
        if self.database_of(id) is not self.database:
            raise UsageError("The shipped reference cannot be changed. Start a run of your own.")
        return self.database

    @cached_property
    def reference_testbed(self) -> KnownTestbed | None:
        shipped = self.reference.result() if self.reference else None
        return testbeds.get(shipped, None) if shipped else None

    @property
    def public_url(self) -> str:
        return self.settings.public_url or self.address

    @property
    def catalog(self) -> Catalog:
        return list_catalog(self.settings.workloads)

    @property
    def runnable_cases(self) -> list[Case]:
        """The catalog's cases for each type of device in turn, so a name may occur twice."""
        return [case for cases in self.catalog.cases.values() for case in cases]

    def history_stamp(self) -> list[int] | None:
        """Return counts that change whenever the history does, or None if the database is down."""
        with suppress(OperationalError), self.database.read() as session:
            return charts.stamp(session)
        return None

    @cached_property
    def available_builds(self) -> AvailableBuilds:
        return AvailableBuilds(self.settings, self.database)

    @cached_property
    def celery(self) -> Celery:
        return queue.celery_app(self.settings)
