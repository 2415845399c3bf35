"""A repository's files on the two sides of a change. Paths start at the repository's top."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from torchtrend.errors import UsageError
from torchtrend.projects import refs
from torchtrend.projects.text_files import MAX_FILE_BYTES

_WORKFLOWS = ".github/workflows/"  # they may install a project in any folder
_THIRD_PARTY_FOLDER = re.compile(r"(^|/)(site-packages|node_modules|\.cache)/")


@dataclass(frozen=True)
class Tree:
    top: Path
    project: PurePosixPath
    paths: frozenset[str]  # in the project's folder, directly above it, and GitHub's workflows
    changed: frozenset[str]  # in the whole repository
    commit: str | None = None  # None for the working tree

    def content(self, path: str) -> bytes | None:
        """Return a file's content, or None. Nothing outside the repository is ever read."""
        file = self.top / path
        real = file.resolve()
        if self.commit and (path in self.changed or real != file):
            return refs.content_at(self.top, self.commit, path)
        if not real.is_relative_to(self.top) or ".git" in real.relative_to(self.top).parts:
            return None
        try:
            with real.open("rb") as stream:
                return stream.read(MAX_FILE_BYTES + 1)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(f"{file} cannot be read: {error.strerror}.") from None

    def label(self, path: str) -> str:
        """Return the file's name for messages, with the commit if the file has changed since."""
        return f"{path} at {self.commit[:8]}" if self.commit and path in self.changed else path


def read_trees(folder: Path, commit: str) -> tuple[Tree, Tree]:
    """Return the files at `commit`, and those in the working tree that git does not ignore."""
    top = refs.top_of(folder)
    project = PurePosixPath(folder.resolve().relative_to(top))
    committed, changed = refs.files_at(top, commit), frozenset(refs.changed_since(top, commit))
    prefix = f"{project}/" if project.parts else ""
    parent_folders = {str(parent) if parent.parts else "" for parent in project.parents}
    paths = frozenset(
        path
        for path in (*committed, *changed)
        if (path.startswith((prefix, _WORKFLOWS)) or path.rpartition("/")[0] in parent_folders)
        and not _THIRD_PARTY_FOLDER.search(path)
    )
    return Tree(top, project, paths, changed, commit), Tree(top, project, paths, changed)
