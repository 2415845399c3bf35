"""The shortcut by which a sandboxed Python reads its installed packages without the supervisor.

Importing torch takes over 30,000 calls on paths, and the supervisor adds tens of microseconds to
each. So the filter lets a call pass whose folder argument is DESCRIPTOR, which the kernel ignores
for an absolute path. Such a call sees the real files, so the shortcut closes when the sandbox
changes a package. The kernel still refuses any write that takes the shortcut.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

DESCRIPTOR = 0x7707_0707
LISTING_BYTES = 0x7707  # a listing passes if its buffer has this size, which no C library uses
INSTALLED_PATH_PART = "/lib/python"  # in the path of the standard library and of every package
SWITCH_FILE = "shortcut"  # in the scratch folder. Its one byte is 1 while the shortcut is open


def open_in(folder: str, packages: Sequence[str] = (), kept: str = "") -> dict[str, object]:
    """Open the shortcut for a sandbox, and return what a Python in it needs to take it.

    `packages` are those of its plan. `kept` is a folder with the bytecode of an earlier run.
    """
    with open(switch := f"{folder}/{SWITCH_FILE}", "wb") as file:
        file.write(b"\1")
    return {
        "descriptor": DESCRIPTOR,
        "listing_bytes": LISTING_BYTES,
        "installed": _path_parts(packages),
        "switch": switch,
        "kept": kept,
    }


class Shortcut:
    """The supervisor's side of the shortcut, which closes it when a package changes."""

    def __init__(self, folder: str, packages: Sequence[str]) -> None:
        self._switch, self._is_open = f"{folder}/{SWITCH_FILE}", True
        self._parts = _path_parts(packages)

    def covers(self, path: str) -> bool:
        """True if the path names an unchanged installed file, and so need not be resolved."""
        return self._is_open and self._is_installed(path) and path[0] == "/" and "/../" not in path

    def note_change(self, path: str) -> None:
        if self._is_open and self._is_installed(path):
            self._is_open = False
            with suppress(FileNotFoundError), open(self._switch, "r+b") as file:
                file.write(b"\0")

    def _is_installed(self, path: str) -> bool:
        return any(part in path for part in self._parts) and "/__pycache__" not in path


def _path_parts(packages: Sequence[str]) -> list[str]:
    """Return the texts of which an installed file's path has one, with links and without."""
    folders = {path for package in packages for path in (package, os.path.realpath(package))}
    return [
        INSTALLED_PATH_PART,
        *(f"{path}/" for path in folders if INSTALLED_PATH_PART not in path),
    ]
