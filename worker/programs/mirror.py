"""A copy of a project for hosts that allow no overlay: its code is copied, and its data linked."""

import os
import shutil
from collections import deque
from collections.abc import Collection
from pathlib import Path

COPIED_FILE_BYTES, COPIED_BYTES = 8 * 2**20, 64 * 2**20
MOST_ENTRIES = 1000  # a folder with more holds data, and is linked as a whole
CODE = (".py", ".sh")  # always copied: code finds the project by its own resolved path


def mirror(project: Path, into: Path, changed: Collection[str] = ()) -> None:
    """The folders of the `changed` files are never linked, so that those can be replaced."""
    needed = {project / folder for name in changed for folder in Path(name).parents} | {project}
    room, waiting = COPIED_BYTES, deque([(project, into)])
    while waiting:
        source, target = waiting.popleft()
        if source not in needed and _is_linked_whole(source):
            target.symlink_to(source)
            continue
        target.mkdir()
        for entry in source.iterdir():
            copy = target / entry.name
            if entry.is_symlink():
                inside = (real := entry.resolve()).is_relative_to(project)
                copy.symlink_to(into / real.relative_to(project) if inside else real)
            elif entry.is_dir():
                waiting.append((entry, copy))
            elif entry.is_file() and _fits(entry, room):
                room -= Path(shutil.copy2(entry, copy)).stat().st_size
            else:
                copy.symlink_to(entry)


def _is_linked_whole(folder: Path) -> bool:
    try:
        names = [entry.name for entry in folder.iterdir()]
    except PermissionError:
        return True
    large = len(names) > MOST_ENTRIES and "__init__.py" not in names
    return large or folder.name == ".git" or "pyvenv.cfg" in names


def _fits(file: Path, room: int) -> bool:
    small = file.suffix in CODE or file.stat().st_size <= min(room, COPIED_FILE_BYTES)
    return small and os.access(file, os.R_OK)
