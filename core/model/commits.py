"""A branch of a team's project, and its commits."""

from dataclasses import dataclass

SHORT_SHA_DIGITS = 8


@dataclass(frozen=True)
class Branch:
    project: str  # its name
    name: str

    def __str__(self) -> str:
        return f"{self.name} of {self.project}"


@dataclass(frozen=True)
class Commit:
    sha: str
    author: str
    subject: str
    parents: tuple[str, ...]
    depth: int  # how many commits it has behind it, so it is deeper than any of its ancestors
    branch: Branch

    @property
    def short(self) -> str:
        return self.sha[:SHORT_SHA_DIGITS]

    def follows(self, other: "Commit | None") -> bool:
        """True if this commit comes right after the other."""
        return other is not None and other.sha in self.parents
