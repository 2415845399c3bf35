"""A slot is the folder of one environment, finished or not, with its lock files."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from torchtrend import files
from torchtrend.model.builds import BuildFacts
from torchtrend.worker import holders
from torchtrend.worker.environments.disk import Store, read_record
from torchtrend.worker.environments.interpreters import Environment


@dataclass(frozen=True)
class Marker:
    """The record that marks an environment as finished. It is written last and removed first."""

    facts: BuildFacts
    packages: tuple[str, ...]  # the extra ones, as they were asked for


@dataclass(frozen=True)
class Slot:
    store: Store = field(compare=False)
    name: str

    @property
    def folder(self) -> Path:
        return self.store.environments / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def lock_file(self) -> Path:
        return self.folder / "requirements.lock"

    @property
    def marker_file(self) -> Path:
        return self.folder / "ready.json"

    def marker(self) -> Marker | None:
        """Return the marker, or None if the environment is unfinished or its Python has gone."""
        return read_record(self.marker_file, Marker) if self.python.exists() else None

    def lock(self) -> str:
        try:
            return self.lock_file.read_text()
        except FileNotFoundError:
            return ""

    def load(self) -> Environment | None:
        marker, lock = self.marker(), self.lock()
        return Environment(self.python, lock, marker.facts) if marker and lock else None

    def last_used(self) -> datetime | None:
        try:
            return datetime.fromtimestamp(self.marker_file.stat().st_mtime, UTC)
        except FileNotFoundError:
            return None

    def mark_used(self) -> None:
        if self.marker_file.exists():
            with suppress(PermissionError):
                self.marker_file.touch()

    def using(self) -> AbstractContextManager[None]:
        """Hold the lock that prevents removal, as everyone does who builds or runs in the slot."""
        text = "waiting for another process to remove the old environment"
        waiting = partial(self.store.progress, text)
        return files.locked(self._flock("use"), shared=True, waiting=waiting)

    @contextmanager
    def building(self) -> Iterator[None]:
        notes = self._flock("builder")

        def waiting() -> None:
            self.store.progress(f"waiting for {holders.describe(notes)} to build the environment")

        with files.locked(self._flock("build"), waiting=waiting):
            notes.mkdir(exist_ok=True)
            with holders.announced(notes, holders.Holder(os.getpid())):
                yield

    def if_unused(self) -> AbstractContextManager[bool]:
        """Yield True if nobody uses the slot, and then keep others out until the context ends."""
        return files.locked_if_free(self._flock("use"))

    def _flock(self, kind: str) -> Path:
        """Return a lock file. None is ever deleted, or two processes could lock two of one name."""
        return self.store.settings.envs / "flocks" / f"{self.name}.{kind}"


def all_slots(store: Store) -> list[Slot]:
    """Return the slots in order of eviction: the unfinished, then the least recently used."""
    slots = [Slot(store, folder.name) for folder in store.environments.glob("*-py3.*-*/")]
    return sorted(slots, key=lambda slot: slot.last_used() or datetime.fromtimestamp(0, UTC))
