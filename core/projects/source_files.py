"""The files of a source tree, without environments, hidden folders and what builds leave."""

import os
from collections.abc import Iterator
from pathlib import Path

_SKIPPED = ("build", "dist", "__pycache__", "node_modules")
MAX_FOLDER_ENTRIES = 5000  # a folder with more holds data


def source_files(top: Path) -> Iterator[Path]:
    """Yield the files in a fixed order."""
    for parent, folders, files in os.walk(top):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        if is_environment or len(folders) + len(files) > MAX_FOLDER_ENTRIES:
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED or name.endswith(".egg-info"))
        )
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(files)))
