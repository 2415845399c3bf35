"""The builds that runs can ask for."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.releases.resolve import offered
from torchtrend.server.api.schemas import BuildInfo
from torchtrend.settings import Settings
from torchtrend.store import series
from torchtrend.store.database import Database

FRESH_SECONDS = 60


class AvailableBuilds:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._releases: list[str] = []
        self._listed: tuple[object, list[BuildInfo]] = None, []
        self._asked_at, self._asking = -math.inf, threading.Lock()

    def builds(self) -> list[BuildInfo]:
        """Newest first. While the index is down, those that are known without it."""
        with self._database.read() as session:
            known = series.builds(session)
        names = (*self._settings.builds, *self._on_index())
        if (names, len(known)) != self._listed[0]:  # builds are only ever added
            self._listed = (names, len(known)), _described(names, known.values())
        return self._listed[1]

    def _on_index(self) -> list[str]:
        """Only one caller waits for the index. Others get its last answer, if there is one."""
        if self._asking.acquire(blocking=self._asked_at == -math.inf):
            try:
                if time.monotonic() - self._asked_at > FRESH_SECONDS:
                    with suppress(TorchtrendError):
                        self._releases = list(map(str, offered(IndexSpec(), self._settings)))
                    self._asked_at = time.monotonic()
            finally:
                self._asking.release()
        return self._releases


def _described(names: Iterable[str], known: Iterable[KnownBuild]) -> list[BuildInfo]:
    found = {name: BuildInfo(name=name) for name in names}
    for one in (one for one in known if not one.local_only):
        found[one.name] = BuildInfo(name=one.name, version=one.version, git=one.git, measured=True)
    return [found[name] for name in sorted(found, key=version_key, reverse=True)]
