"""A warning that a program gives, and which ones are new."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

REWORDED = 0.75  # messages at one line that are so alike are one warning
# What varies between builds and runs: torch's own line, paths, addresses and numbers.
_INCIDENTAL = re.compile(r"\(Triggered internally at .*|\S*/\S+|0x\w+|\d+", re.DOTALL)


@dataclass(frozen=True)
class ProgramWarning:
    category: str
    message: str
    source: str | None  # the user's line that led to it

    @property
    def gist(self) -> str:
        return " ".join(_INCIDENTAL.sub("", self.message).split())

    def is_like(self, other: "ProgramWarning") -> bool:
        if self.gist == other.gist or self.source != other.source:
            return self.gist == other.gist
        return SequenceMatcher(None, self.gist.split(), other.gist.split()).ratio() >= REWORDED


def new_warnings(
    old: Sequence[ProgramWarning], new: Sequence[ProgramWarning]
) -> list[ProgramWarning]:
    """Return, once each, the warnings that only the second list has."""
    unique = {warning.gist: warning for warning in reversed(new)}
    return [w for w in reversed(unique.values()) if not any(map(w.is_like, old))]
