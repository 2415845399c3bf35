"""The folders under TORCHTREND_ENVS, and the small JSON records in them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from torchtrend.files import write_atomically

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def environments(self) -> Path:
        return self.root / "environments"

    @property
    def uv_cache(self) -> Path:
        """uv's cache, which is beside the environments so that hard links can reach them."""
        return self.root / "uv-cache"

    @property
    def bytecode(self) -> Path:
        """The bytecode of existing interpreters, whose own folders are never written to."""
        return self.root / "bytecode"

    @property
    def records(self) -> Path:
        """Saved answers of the index and the resolver, so that reuse needs no network."""
        return self.root / "records"

    @property
    def flocks(self) -> Path:
        """Lock files. None is ever deleted, or two processes could lock two files of one name."""
        return self.root / "flocks"


def digest(*parts: object) -> str:
    """Return a short hash. It names folders on disk, so a change would orphan environments."""
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:12]


def read_record(path: Path, kind: type[T]) -> T | None:
    """Return the file's record, or None if the file is missing or damaged."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_record(path: Path, kind: type[T], value: T) -> None:
    write_atomically(path, TypeAdapter(kind).dump_json(value, indent=1))
