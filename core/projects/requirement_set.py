"""Collects a project's requirements, and follows those on packages that are on no index."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchtrend.projects import uv_tables
from torchtrend.projects.direct import Direct, from_address
from torchtrend.projects.metadata import Metadata
from torchtrend.projects.requirement_files import Line, Unnamed, parse_requirement
from torchtrend.projects.sources import SourceReader, Sources, workspace_folders
from torchtrend.projects.torch_packages import (
    IN_EVERY_ENVIRONMENT,
    NEEDED_BY_TORCH,
    PART_OF_TORCH,
    TIED_TO_TORCH,
    comes_with_torch,
)

Backend = Callable[[Direct, Sources], Metadata]  # fetches a package, and has it describe itself


class RequirementSet:
    def __init__(self, top: Path, metadata: Metadata, backend: Backend) -> None:
        self._top, self._backend = top, backend
        self.itself = Direct.at(top, editable=True)
        self.packages = {self.itself: metadata}  # the project, and those from no index
        self.required, self.preferred = set[str](), set[str]()
        self.origins: dict[str, Direct] = {}  # by name, as a lock or `[tool.uv]` has them
        self.source_reader = SourceReader()
        self._added: set[tuple[Direct, str | None]] = set()  # each with an extra

    @property
    def own_name(self) -> str:
        return canonicalize_name(self.packages[self.itself].name)

    def read_sources(self, folder: Path) -> None:
        def is_never_private(name: str) -> bool:
            return name in IN_EVERY_ENVIRONMENT or comes_with_torch(name)

        self.source_reader.read_project_files(folder, is_never_private)
        self.origins = uv_tables.direct_sources(workspace_folders(folder)) | self.origins

    def sources(self, without: Collection[str] = ()) -> Sources:
        """Return the sources, without those of some packages that need no index."""
        sources, skipped = self.source_reader.result(), {self.own_name, *without}
        assigned = (
            (name, source)
            for name, source in sources.assigned
            if not comes_with_torch(name) and name not in skipped
        )
        return replace(sources, assigned=tuple(assigned))

    def describe(self, direct: Direct) -> Metadata:
        return self._backend(direct, self.sources())

    def add_all(self, lines: Iterable[Line], folder: Path | None = None) -> None:
        for line in lines:
            self._add(line, folder or self._top)

    def add_package(self, direct: Direct, extras: Iterable[str] = ()) -> None:
        """Add a package that is on no index, and what it needs."""
        direct = self.itself if direct.address == self.itself.address else direct
        if direct not in self.packages:
            tree = self.packages.setdefault(direct, self.describe(direct)).tree
            if tree and direct.kind == "path":
                self.read_sources(tree)
            elif tree:  # it may be a stranger's, whose indexes must not serve all packages
                self.source_reader.read_assignments(tree)
                self.origins = uv_tables.direct_sources([tree]) | self.origins
        metadata = self.packages[direct]
        for extra in [None, *map(canonicalize_name, extras)]:
            if (direct, extra) not in self._added:
                self._added.add((direct, extra))
                texts = metadata.extras.get(extra, ()) if extra else metadata.requires
                self.add_all(map(Line, texts), metadata.tree)

    def _add(self, line: Line, folder: Path) -> None:
        requirement = parse_requirement(line.text, folder)
        name = requirement.name
        # Older Debian and Ubuntu make `pip freeze` list pkg-resources, which does not exist.
        if PART_OF_TORCH.fullmatch(name) or name == "pkg-resources":
            return
        direct = self._direct_of(requirement, folder, editable=line.text.startswith("-"))
        if name in TIED_TO_TORCH and (not direct or direct.is_wheel):
            self.required |= set() if line.is_constraint else {_without_versions(requirement)}
        elif direct and line.is_constraint:
            self.origins = ({name: direct} if name else {}) | self.origins
        elif direct and (not requirement.marker or requirement.marker.evaluate()):
            self.add_package(direct, requirement.extras)
        elif not direct and isinstance(requirement, Requirement):
            self._add_from_index(requirement, line.is_constraint)

    def _direct_of(
        self, requirement: Requirement | Unnamed, folder: Path, editable: bool
    ) -> Direct | None:
        if requirement.name and requirement.name == self.own_name:
            return self.itself
        if known := self.origins.get(requirement.name):  # a lock has the very commit
            return known
        if isinstance(requirement, Unnamed):
            return requirement.direct
        return from_address(requirement.url, folder, editable) if requirement.url else None

    def _add_from_index(self, requirement: Requirement, is_constraint: bool) -> None:
        is_preference = is_constraint or requirement.name in NEEDED_BY_TORCH
        if is_preference and requirement.specifier:
            marker = f"; {requirement.marker}" if requirement.marker else ""
            self.preferred.add(f"{requirement.name}{requirement.specifier}{marker}")
        if not is_constraint:
            self.required.add(_without_versions(requirement) if is_preference else str(requirement))


def _without_versions(requirement: Requirement | Unnamed) -> str:
    if isinstance(requirement, Unnamed):
        return requirement.name
    requirement.specifier, requirement.url = SpecifierSet(), None
    return str(requirement)
