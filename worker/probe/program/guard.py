"""In a mirror of the project, large files are links to the user's own. No write may follow one."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from torchtrend.worker.probe import imports

WRITES = os.O_WRONLY | os.O_RDWR
# Audit events, with how many of their first arguments are paths in a folder that they change.
CHANGES_A_FOLDER = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 1, "os.rename": 2}
CHANGES_A_FILE = ("os.truncate", "os.chmod", "os.utime", "shutil.rmtree", "sqlite3.connect")

_thread = threading.local()


def protect(mirror: Path) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & WRITES:
                _make_own(mirror, arguments[0], keep=not arguments[2] & os.O_TRUNC)
        elif event in CHANGES_A_FILE:
            _make_own(mirror, arguments[0])
        elif event in CHANGES_A_FOLDER:
            for path in arguments[: CHANGES_A_FOLDER[event]]:
                _make_own(mirror, path, itself=False)

    def guard_saving(name: str, module: Any) -> None:
        if name == "torch.serialization":  # it opens files in C++, which raises no audit event
            writer = module._open_zipfile_writer

            def guarded(path: object) -> Any:
                _make_own(mirror, path, keep=False)
                return writer(path)

            module._open_zipfile_writer = guarded

    sys.addaudithook(audit)
    imports.after_module.append(guard_saving)


def _make_own(mirror: Path, path: object, *, itself: bool = True, keep: bool = True) -> None:
    """Replace each link on the way: to a folder by a folder of links, and to a file by a copy."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return
    whole = Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
    if mirror not in whole.parents or getattr(
        _thread, "busy", False
    ):  # our own changes come here too
        return
    _thread.busy, lock = True, os.open(mirror, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several ranks may write to one place at once
        _replace_links(mirror, [*reversed(whole.parents), *[whole] * itself], keep)
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # a fork made meanwhile would hold it on
        os.close(lock)
        _thread.busy = False


def _replace_links(mirror: Path, way: list[Path], keep: bool) -> None:
    for place in way:
        if mirror not in place.parents or not place.is_symlink():
            continue
        original = place.resolve()
        if mirror in original.parents or not (original.is_dir() or original.is_file()):
            continue
        place.unlink()
        if original.is_dir():
            place.mkdir()
            for entry in original.iterdir():
                (place / entry.name).symlink_to(entry)
        elif keep:
            shutil.copy(original, place)
