"""Finds the files in which pip, uv, Poetry and other tools keep a project's package sources."""

import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.sources import SourceReader, reading
from torchtrend.projects.text_files import read_text, read_toml


def read_source_files(
    top: Path, reader: SourceReader, is_never_private: Callable[[str], bool]
) -> None:
    """Pass the files of the project at `top` to `reader`. Locks count only for private packages."""
    folders = [top, *_uv_parents(top)]
    tools = {folder: _read_if_present(folder / PYPROJECT).get("tool", {}) for folder in folders}
    for folder in folders:
        with reading(folder / "uv.toml"):
            reader.read_uv_indexes(_read_if_present(folder / "uv.toml"), folder)
        with reading(folder / PYPROJECT):
            reader.read_uv_indexes(tools[folder].get("uv", {}), folder)
    for folder in folders:  # a member of a workspace may name an index of its root
        with reading(folder / PYPROJECT):
            reader.read_uv_sources(tools[folder].get("uv", {}))
    with reading(top / PYPROJECT):
        reader.read_poetry(tools[top].get("poetry", {}), top)
        reader.read_pdm(tools[top].get("pdm", {}), top)
        reader.read_rye(tools[top].get("rye", {}), top)
        reader.read_pixi(tools[top].get("pixi", {}), top)
    for name, read in [("Pipfile", reader.read_pipfile), ("pixi.toml", reader.read_pixi)]:
        with reading(top / name):
            read(_read_if_present(top / name), top)
    if (file := top / "pip.conf").is_file():
        with reading(file):
            reader.read_pip_settings(read_text(file), top)
    for lock in (folder / name for folder in folders for name in ("uv.lock", "poetry.lock")):
        with reading(lock):
            reader.read_lock(_read_if_present(lock), lock.parent, is_never_private)


def _uv_parents(top: Path) -> list[Path]:
    """Return the repository's folders above `top` that have uv settings, as a workspace has."""
    folders, child = [], top.resolve()
    for folder in child.parents:
        if (child / ".git").exists():
            break
        if folder.stat().st_mode & stat.S_IWOTH:  # anyone could have put a file there
            break
        with reading(folder / PYPROJECT):
            has_table = "uv" in _read_if_present(folder / PYPROJECT).get("tool", {})
        if has_table or (folder / "uv.toml").is_file():
            folders.append(folder)
        child = folder
    return folders


def _read_if_present(file: Path) -> dict[str, Any]:
    return read_toml(file) if file.is_file() else {}
