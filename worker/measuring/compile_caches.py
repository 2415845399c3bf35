"""The folders in which torch.compile keeps its work. No build or probe finds another's there.

One thing is handed on to the rounds: the libraries that the C++ compiler made for that build.
They are named by a hash of their source, and making them again would take minutes a round.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path


class CompileCaches:
    """The caches of one build in one lane."""

    def __init__(self, folder: Path, lane: int) -> None:
        self.folder = folder
        self._own, self._libraries = folder / f"lane-{lane}", folder / "kept"
        self._headers = folder / "headers"

    def variables(self, cold: bool) -> dict[str, str]:
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(self._own / "inductor"),
            "TRITON_CACHE_DIR": str(self._own / "triton"),
            "INDUCTOR_HEADERS": str(self._own / "headers" if cold else self._headers),
        }

    def empty(self, cold: bool) -> None:
        """Prepare for a new process. A `cold` one does not even find the C++ libraries."""
        _link_libraries(self._own / "inductor", self._libraries)
        shutil.rmtree(self._own, ignore_errors=True)
        if not cold:
            _link_libraries(self._libraries, self._own / "inductor")

    def discard(self) -> None:
        """Drop the caches of a process that has died, perhaps with a library half written."""
        shutil.rmtree(self._own, ignore_errors=True)


def _link_libraries(source: Path, target: Path) -> None:
    for library in source.glob("*/*.so"):
        place = target / library.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.link(library, place)
