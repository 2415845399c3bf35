"""What the first runs leave for the later ones: downloads, and each build's compiled code."""

import bisect
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchtrend import formatting
from torchtrend.sandbox.plan import ReusableFile


class KeptFiles:
    """Each file lies in a tree under its whole path. Runs see it there, and cannot change it."""

    def __init__(self, folder: Path, builds: Sequence[str]) -> None:
        self._folder, self._shared = folder, folder / "downloads"
        self.trees = {build: folder / str(number) for number, build in enumerate(builds)}
        self._replacements: dict[str, list[tuple[str, str | None]]] = {}
        self._keeps_downloads = True
        self.downloads: list[str] = []  # paths taken for downloads, beside those of hubs

    def add(self, build: str, files: Iterable[ReusableFile], step_times: Sequence[float]) -> None:
        """Keep the files of a run. What it wrote after some steps is a result and no download."""
        for file in sorted(files):  # a folder before what it holds
            steps = {bisect.bisect(step_times, at) for at in (file.missed_at, file.written_at)}
            if file.kind != "downloaded" or (len(steps) == 1 and self._keeps_downloads):
                self._keep(build, file)
        self._replacements.clear()

    def give_up_downloads(self) -> None:
        """Start afresh, since the program fails where it finds what was taken for its downloads."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._replacements.clear()
        self._keeps_downloads, self.downloads = False, []

    def notes(self) -> Iterator[str]:
        if not self._keeps_downloads:
            yield "The program fails where it finds its downloads, so each run fetched them again."
        elif self.downloads:
            count, example = formatting.count(len(self.downloads), "file"), self.downloads[0]
            yield f"All runs shared {count} that the first had downloaded, such as {example}."

    def replacements(self, build: str) -> list[tuple[str, str | None]]:
        """Return the paths at which a run sees something kept, each with where that lies."""
        if build not in self._replacements:
            shared = _topmost_entries(str(self._shared), "", [""])
            own = _topmost_entries(str(self.trees[build]), "", ["", str(self._shared)])
            self._replacements[build] = [*shared, *own]
        return self._replacements[build]

    def _keep(self, build: str, file: ReusableFile) -> None:
        is_new = file.kind != "compiled" and not os.path.lexists(f"{self._shared}{file.path}")
        target = Path(f"{self._shared if is_new else self.trees[build]}{file.path}")
        if os.path.lexists(file.copy) and not target.is_dir():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file.copy, target)
            if file.kind == "downloaded":
                self.downloads.append(file.path)


def _topmost_entries(tree: str, path: str, below: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the files of a tree. A folder that no tree `below` has is yielded whole."""
    for entry in Path(tree + path).glob("*"):
        inner = f"{path}/{entry.name}"
        if _is_folder(entry) and any(_is_folder(Path(other + inner)) for other in below):
            yield from _topmost_entries(tree, inner, below)
        else:
            yield inner, str(entry)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
