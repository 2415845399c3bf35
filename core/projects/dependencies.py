"""The packages that a project needs, without the pins that would tie it to one torch."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from torchtrend.projects.direct import Direct
from torchtrend.projects.installed import Installed
from torchtrend.projects.metadata import (
    Metadata,
)
from torchtrend.projects.sources import Sources

_EXACT = re.compile(r"([\w-]+==[\w.+!]+)(;.*)?")


@dataclass(frozen=True)
class Dependencies:
    """What a project's files ask for, or else the environment whose packages it is to get."""

    required: tuple[str, ...] = ()  # from an index
    preferred: tuple[str, ...] = ()  # versions and ranges, kept unless a build rules them out
    overrides: tuple[str, ...] = ()  # they replace what other packages ask for
    excluded: tuple[str, ...] = ()  # names that no index is to supply
    direct: tuple[tuple[str, Direct], ...] = ()  # by name
    pythons: tuple[str, ...] = ()  # the versions that it asks for, the most exact first
    sources: Sources = field(default_factory=Sources)
    installed: Installed | None = None
    problem: str | None = None  # why they cannot be installed
    # Two commits that differ only in these share the versions of their packages.
    folder: Path | None = field(default=None, compare=False)
    metadata: Metadata = field(default_factory=Metadata, compare=False)
    origin: str | None = None  # the environment or the files, as the report names them
    notes: tuple[str, ...] = ()

    @property
    def pins(self) -> list[str]:
        """The preferred versions, without their markers."""
        return [pin[1] for pin in map(_EXACT.fullmatch, self.preferred) if pin]

    @property
    def ranges(self) -> tuple[str, ...]:
        return tuple(text for text in self.preferred if not _EXACT.fullmatch(text))

    def seen_from_below(self, levels: int) -> "Dependencies":
        """Return them for a subfolder, to which the package above is one more dependency."""
        name = canonicalize_name(self.metadata.name)
        is_package = name and self.metadata.is_package
        own = [(name, Direct.at(self.folder, editable=True))] if self.folder and is_package else []
        origin = self.origin and re.sub("(^|, )", rf"\1{'../' * levels}", self.origin)
        direct = (*self.direct, *own)
        return replace(self, direct=direct, folder=None, metadata=Metadata(), origin=origin)

    def from_index(self, names: Collection[str]) -> "Dependencies":
        """Return them with those packages taken from an index, whatever source they have."""
        direct = tuple((name, source) for name, source in self.direct if name not in names)
        excluded = tuple(name for name in self.excluded if name not in names)
        return replace(self, direct=direct, excluded=excluded)
