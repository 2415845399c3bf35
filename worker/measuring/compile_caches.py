"""The folders in which torch keeps what it compiles. No build finds another's code there.

Two things are handed on to the rounds: a build's extensions, and the libraries that the C++
compiler made for torch.compile. Making them again would take minutes a round.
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
        # `cpp_extension.load` has one folder for all versions of torch (`_get_build_directory`).
        # This one lies outside `folder`, so that a sandbox gives each run a copy of its own.
        self._extensions = folder.parent / "torch_extensions" / folder.name

    def variables(self, cold: bool) -> dict[str, str]:
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(self._own / "inductor"),
            "TRITON_CACHE_DIR": str(self._own / "triton"),
            "TORCH_EXTENSIONS_DIR": str(self._extensions),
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
        for lock in self._extensions.glob("*/lock"):  # torch would wait for it for ever
            lock.unlink(missing_ok=True)


def _link_libraries(source: Path, target: Path) -> None:
    for library in source.glob("*/*.so"):
        place = target / library.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.link(library, place)
