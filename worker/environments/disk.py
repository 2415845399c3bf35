"""The store under TORCHTREND_ENVS: its folders, their sizes, and the JSON records in them."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import ByteSize, TypeAdapter

from torchtrend.files import write_atomically
from torchtrend.settings import Settings

T = TypeVar("T")

# Gets a short line at least once a second during any wait. It may raise, which ends the wait.
Progress = Callable[[str], None]
TICK_SECONDS = 0.25  # between two calls of `Progress`


@dataclass(frozen=True)
class Store:
    """The folder of environments, with the settings and the progress of whoever works in it."""

    settings: Settings
    progress: Progress = lambda line: None

    @property
    def environments(self) -> Path:
        return self.settings.envs / "environments"

    @property
    def uv_cache(self) -> Path:
        """uv's cache, which is beside the environments so that hard links can reach them."""
        return self.settings.envs / "uv-cache"

    @property
    def bytecode(self) -> Path:
        """The bytecode of existing interpreters, whose own folders are never written to."""
        return self.settings.envs / "bytecode"

    @property
    def builds(self) -> Path:
        """The sources, tools and wheels of packages that are on no index."""
        return self.settings.envs / "built"

    def named(self, build: str) -> "Store":
        """Return the store, with the build's name before each line of progress."""
        return replace(self, progress=lambda line: self.progress(f"{build}: {line}"))

    def built(self, kind: str, inputs: Iterable[object], fill: Callable[[Path], None]) -> Path:
        """Return the folder that follows from the inputs. A missing one is filled first."""
        if not (folder := self.builds / f"{kind}-{digest(*inputs)}").exists():
            self.builds.mkdir(parents=True, exist_ok=True)
            unfinished = Path(tempfile.mkdtemp(prefix="unfinished-", dir=self.builds)).resolve()
            try:
                unfinished.chmod(0o755)
                fill(unfinished)
                with suppress(OSError):  # another process was quicker
                    unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
        return folder

    def record_file(self, kind: str, *question: object) -> Path:
        """Return where an answer of the index or resolver is saved, so reuse needs no network."""
        return self.settings.envs / "records" / f"{kind}-{digest(*question)}"

    def used_bytes(self) -> int:
        """Return the size of the environments and caches, which TORCHTREND_ENVS_MAX_SIZE limits."""
        folders = [*self.environments.glob("*"), self.uv_cache, self.bytecode, self.builds]
        return sum(self.file_sizes(folders).values())

    def file_sizes(self, folders: Iterable[Path]) -> dict[int, int]:
        """Return sizes by inode, so that hard links count once. Files may come and go meanwhile."""
        sizes = {}
        next_tick = 0.0
        for folder in folders:
            for parent, subfolders, files in os.walk(folder):
                if time.monotonic() >= next_tick:
                    self.progress("checking disk space")
                    next_tick = time.monotonic() + TICK_SECONDS
                for name in (*subfolders, *files):
                    with suppress(OSError):
                        status = os.lstat(f"{parent}/{name}")
                        sizes[status.st_ino] = status.st_blocks * 512  # the unit of st_blocks
        return sizes


def format_bytes(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def digest(*parts: object) -> str:
    """Return a short hash. It names folders on disk, so a change would orphan environments."""
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:12]


def read_record(path: Path, kind: type[T]) -> T | None:
    """Return the file's record, or None if the file is missing or damaged."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_record(path: Path, record: object) -> None:
    write_atomically(path, TypeAdapter(type(record)).dump_json(record, indent=1))
