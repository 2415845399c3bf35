"""Reads the versions and commits in a project's lock, whichever tool wrote it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend.errors import UsageError
from torchtrend.projects.direct import Direct, from_table
from torchtrend.projects.text_files import read_text, read_toml

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")
ALWAYS_READ = ("pyproject.toml", "setup.py", "setup.cfg", *LOCKS)  # at the top of a project


@dataclass(frozen=True)
class Locked:
    name: str
    version: str  # empty if it has none
    direct: Direct | None
    marker: str  # when it is installed, where the lock says so


@dataclass(frozen=True)
class Lock:
    file: Path
    packages: list[Locked]  # a package may have a version for each Python

    @property
    def stands_alone(self) -> bool:
        """True if it can be installed with no list of dependencies beside it."""
        return self.file.name in ("pylock.toml", "Pipfile.lock")


def find_lock(folders: Sequence[Path]) -> Lock | None:
    """Return the first lock in the folders: a project's own, and then those of its workspace."""
    for file in (folder / name for folder in folders for name in LOCKS):
        if file.is_file():
            try:
                return Lock(file, [_locked(entry, file.parent) for entry in _entries(file)])
            except (AttributeError, KeyError, TypeError, ValueError):
                raise UsageError(f"{file} cannot be read. Have its tool write it again.") from None
    return None


def _entries(file: Path) -> Iterator[dict[str, Any]]:
    if file.name == "Pipfile.lock":
        sections = json.loads(read_text(file))
        yield from ({"name": name, **entry} for name, entry in sections["default"].items())
    else:
        document = read_toml(file)
        yield from [*document.get("package", []), *document.get("packages", [])]


def _locked(entry: dict[str, Any], folder: Path) -> Locked:
    tables = (entry.get(key) for key in ("source", "vcs", "archive", "directory"))
    origin = next((table for table in tables if isinstance(table, dict)), {})
    version = str(Version(entry["version"].removeprefix("=="))) if "version" in entry else ""
    marker = entry.get("marker") or entry.get("markers")
    direct = from_table(entry | origin, folder)
    name = canonicalize_name(entry["name"])
    return Locked(name, version, direct, marker if isinstance(marker, str) else "")
