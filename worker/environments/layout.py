"""What lies where under TORCHTREND_ENVS."""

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
        """Beside the environments, since hard links do not cross file systems."""
        return self.root / "uv-cache"

    @property
    def bytecode(self) -> Path:
        """For existing interpreters, which are never written to."""
        return self.root / "bytecode"

    @property
    def records(self) -> Path:
        """What the index and the resolver once said, so that reuse needs no network."""
        return self.root / "records"

    @property
    def flocks(self) -> Path:
        """Never deleted: two processes could then hold two files of one name."""
        return self.root / "flocks"


def digest(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:12]


def read_record(path: Path, kind: type[T]) -> T | None:
    """None if the file is missing or damaged."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_record(path: Path, kind: type[T], value: T) -> None:
    write_atomically(path, TypeAdapter(kind).dump_json(value, indent=1))
