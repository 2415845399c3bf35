"""Reads what `[tool.uv]` says of a project's packages, beside their indexes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from torchtrend.projects.direct import Direct, from_table
from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.sources import source_errors
from torchtrend.projects.text_files import read_toml


def listed(folders: Sequence[Path], key: str) -> list[str]:
    """Return the entries of a list, such as `override-dependencies`, in all the folders."""
    entries = (entry for folder in folders for entry in _table(folder).get(key, []))
    return [entry for entry in entries if isinstance(entry, str)]


def direct_sources(folders: Sequence[Path]) -> dict[str, Direct]:
    """Return the packages that come from git, a path, a URL or the workspace, by name."""
    sources: dict[str, Direct] = {}
    members: dict[str, Direct] = {}
    for folder in reversed(folders):  # a member's own sources win over those of its root
        with source_errors(folder / PYPROJECT):
            members |= _members(folder)
            for name, entries in _table(folder).get("sources", {}).items():
                for entry in entries if isinstance(entries, list) else [entries]:
                    applies = "marker" not in entry or Marker(entry["marker"]).evaluate()
                    if applies and (direct := from_table(entry, folder)):
                        sources[canonicalize_name(name)] = direct
    return members | sources


def _table(folder: Path) -> dict[str, Any]:
    table: dict[str, Any] = read_toml(folder / PYPROJECT).get("tool", {}).get("uv", {})
    return table


def _members(root: Path) -> Iterator[tuple[str, Direct]]:
    if (workspace := _table(root).get("workspace")) is None:
        return
    included, excluded = (
        {
            folder
            for pattern in workspace.get(key, [])
            if pattern != "."
            for folder in root.glob(pattern)
        }
        for key in ("members", "exclude")
    )
    for folder in sorted({root, *included - excluded}):
        if name := read_toml(folder / PYPROJECT).get("project", {}).get("name"):
            yield canonicalize_name(name), Direct.at(folder, editable=True)
