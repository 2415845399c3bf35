"""The builds that runs can ask for."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.releases.resolve import available_versions
from torchtrend.server.api.schemas import BuildInfo
from torchtrend.settings import Settings
from torchtrend.store import series
from torchtrend.store.database import Database


class AvailableBuilds:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._releases: list[str] = []
        self._fetched_at, self._fetch_lock = -math.inf, threading.Lock()
        self._cache: tuple[object, list[BuildInfo]] = None, []

    def builds(self) -> list[BuildInfo]:
        """Return the builds, newest first. While the index is down, its last answer is used."""
        with self._database.read() as session:
            measured = series.builds(session)
        names = (*self._settings.builds, *self._index_releases())
        key = names, len(measured)  # measured builds are only ever added
        if key != self._cache[0]:
            self._cache = key, _build_infos(names, measured.values())
        return self._cache[1]

    def _index_releases(self) -> list[str]:
        """Ask the index at most once a minute. Meanwhile other callers get its last answer."""
        if self._fetch_lock.acquire(blocking=self._fetched_at == -math.inf):
            try:
                if time.monotonic() - self._fetched_at > 60:
                    with suppress(TorchtrendError):
                        self._releases = list(
                            map(str, available_versions(IndexSpec(), self._settings))
                        )
                    self._fetched_at = time.monotonic()
            finally:
                self._fetch_lock.release()
        return self._releases


def _build_infos(names: Iterable[str], measured: Iterable[KnownBuild]) -> list[BuildInfo]:
    infos = {name: BuildInfo(name=name) for name in names} | {
        build.name: BuildInfo(name=build.name, version=build.version, git=build.git, measured=True)
        for build in measured
        if not (build.local_only or build.commit)
    }
    return [infos[name] for name in sorted(infos, key=version_key, reverse=True)]
