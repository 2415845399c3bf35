"""The settings, database, broker and address of a running server."""

from dataclasses import dataclass
from functools import cached_property

from celery import Celery

from torchtrend.runs import queue
from torchtrend.server.services.available_builds import AvailableBuilds
from torchtrend.settings import Settings
from torchtrend.store.database import Database


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    address: str = "http://127.0.0.1:8000"
    exposed: bool = False  # true if it listens on more than loopback

    @property
    def public_url(self) -> str:
        return self.settings.public_url or self.address

    @cached_property
    def available_builds(self) -> AvailableBuilds:
        return AvailableBuilds(self.settings, self.database)

    @cached_property
    def celery(self) -> Celery:
        return queue.celery_app(self.settings)
