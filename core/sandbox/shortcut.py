"""The shortcut by which a sandboxed Python reads its installed packages without the supervisor.

Importing torch takes over 30,000 calls on paths, and the supervisor adds tens of microseconds to
each. So the filter lets a call pass whose folder argument is DESCRIPTOR, which the kernel ignores
for an absolute path. Such a call sees the real files, so the shortcut closes when the sandbox
changes a package. The kernel still refuses any write that takes the shortcut.
"""

from contextlib import suppress

DESCRIPTOR = 0x7707_0707
LISTING_BYTES = 0x7707  # a listing passes if its buffer has this size, which no C library uses
INSTALLED_PATH_PART = "/lib/python"  # in the path of the standard library and of every package
SWITCH_FILE = "shortcut"  # in the scratch folder. Its one byte is 1 while the shortcut is open


def open_in(folder: str) -> dict[str, object]:
    """Open the shortcut for a sandbox, and return what a Python in it needs to take it."""
    with open(switch := f"{folder}/{SWITCH_FILE}", "wb") as file:
        file.write(b"\1")
    return {
        "descriptor": DESCRIPTOR,
        "listing_bytes": LISTING_BYTES,
        "installed": INSTALLED_PATH_PART,
        "switch": switch,
    }


class Shortcut:
    """The supervisor's side of the shortcut, which closes it when a package changes."""

    def __init__(self, folder: str) -> None:
        self._switch, self._is_open = f"{folder}/{SWITCH_FILE}", True

    def covers(self, path: str) -> bool:
        """True if the path names an unchanged installed file, and so need not be resolved."""
        return self._is_open and _is_installed(path) and path[0] == "/" and "/../" not in path

    def note_change(self, path: str) -> None:
        if self._is_open and _is_installed(path):
            self._is_open = False
            with suppress(FileNotFoundError), open(self._switch, "r+b") as file:
                file.write(b"\0")


def _is_installed(path: str) -> bool:
    return INSTALLED_PATH_PART in path and "/__pycache__" not in path
