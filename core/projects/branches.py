"""The commits of a branch that a project lets the service measure. Nothing is ever fetched."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from torchtrend.errors import UsageError, suggest_closest
from torchtrend.model.commits import Branch, Commit
from torchtrend.projects.project import PYPROJECT, Project
from torchtrend.projects.refs import git

MAX_TEXT_CHARACTERS = 200  # of an author or a subject


class BranchLog:
    """A branch as the project's clone has it now."""

    def __init__(self, project: Project, name: str) -> None:
        """The working tree's pyproject.toml must list the branch, so no commit can allow itself."""
        if name not in (listed := project.table.branches):
            hint = suggest_closest(name, listed)
            raise UsageError(
                f"{project.name} does not let the service measure {name!r}. List it as `branches` "
                f"under [tool.torchtrend] in its {PYPROJECT}.{hint}"
            )
        self.project, self.branch = project, Branch(project.name, name)
        if self._git("rev-parse", "--is-shallow-repository") == ["true"]:
            raise UsageError(
                f"The clone of {project.name} is shallow, so it does not show how its commits "
                "follow each other. Run `git fetch --unshallow` there."
            )
        self.head = self._head_of(name)

    @cached_property
    def shas(self) -> frozenset[str]:
        return frozenset(self._git("rev-list", self.head))

    def find(self, text: str) -> str:
        """Return the commit that a listed branch's name or the start of a hash means."""
        if text in self.project.table.branches:
            matches = list({self._head_of(text)} & self.shas)
        elif re.fullmatch(r"[0-9a-fA-F]{7,64}", text):
            matches = [sha for sha in self.shas if sha.startswith(text.lower())]
        else:
            raise UsageError(
                f"{text!r} is neither a commit's hash, of 7 digits or more, nor a branch that "
                f"{self.project.name} lists."
            )
        if len(matches) != 1:
            problem = "names several commits" if matches else "is no commit"
            raise UsageError(f"{text} {problem} on {self.branch}.")
        return matches[0]

    def require_heads(self, shas: Iterable[str]) -> None:
        """Refuse a commit that a merge brought in, since it has no place in the branch's order."""
        heads = set(self._git("rev-list", "--first-parent", self.head))
        for sha in (sha for sha in shas if sha not in heads):
            merge = [*self.between(sha, self.head), self.head][0]
            raise UsageError(
                f"{sha[:8]} came to {self.branch} with the merge {merge[:8]}, which counts as one "
                "commit. Name the merge."
            )

    def commit(self, sha: str) -> Commit:
        fields = "--no-show-signature", "--encoding=UTF-8", "--format=%P%x00%aN%x00%s"
        output = git(self.project.folder, "log", "-1", *fields, sha, "--")
        parents, *texts = output.split("\0", 2)
        author, subject = (_one_line(text)[:MAX_TEXT_CHARACTERS] for text in texts)
        depth = int(self._git("rev-list", "--count", sha)[0])
        return Commit(sha, author, subject, tuple(parents.split()), depth, self.branch)

    def last(self, count: int) -> list[str]:
        """Return the last heads, oldest first. A merge counts as one, without what it brought."""
        return self._git("rev-list", "--first-parent", f"--max-count={count}", self.head)[::-1]

    def between(self, older: str, newer: str) -> list[str]:
        """Return the heads that the branch had after one commit and before another, in order."""
        descendants = set(self._git("rev-list", "--ancestry-path", f"{older}..{newer}"))
        heads = self._git("rev-list", "--first-parent", f"{older}..{newer}")
        return [sha for sha in reversed(heads) if sha in descendants and sha != newer]

    def fork_point(self, one: str, other: str) -> str | None:
        """Return the newest commit that two have in common, if the clone still has any."""
        with suppress(UsageError):
            return self._git("merge-base", one, other)[0]
        return None

    def _head_of(self, name: str) -> str:
        for folder in ("heads", "remotes"):
            with suppress(UsageError):
                return self._git("show-ref", "--verify", "--hash", f"refs/{folder}/{name}")[0]
        raise UsageError(f"The clone of {self.project.name} has no branch {name!r}. Fetch it.")

    def _git(self, *arguments: str) -> list[str]:
        return git(self.project.folder, *arguments).split()


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))
