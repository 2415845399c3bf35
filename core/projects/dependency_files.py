"""Reads which packages a project needs from its files, whichever tool they are for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.projects import conda, uv_tables
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.groups import group_requirements
from torchtrend.projects.installed import Installed
from torchtrend.projects.locks import Lock, find_lock
from torchtrend.projects.metadata import Metadata, declared_metadata, static_metadata
from torchtrend.projects.project import PYPROJECT, Project
from torchtrend.projects.requirement_files import (
    Line,
    Unnamed,
    file_lines,
    listed_lines,
    parse_requirement,
)
from torchtrend.projects.requirement_set import Backend, RequirementSet
from torchtrend.projects.sources import workspace_folders
from torchtrend.projects.text_files import read_text
from torchtrend.projects.torch_packages import PART_OF_TORCH, comes_with_torch

TEST_GROUPS = ("test", "tests", "testing", "dev")  # tests get the first of these that exists


def read_dependencies(
    project: Project,
    backend: Backend,
    *,
    for_tests: bool = False,
    installed: Installed | None = None,
) -> Dependencies:
    """Return the project's packages. With `installed`, its files tell only of its indexes."""
    reader = _Reader(project, backend)
    try:
        return reader.read_beside(installed) if installed else reader.read(for_tests)
    except TorchtrendError as error:
        return Dependencies(problem=str(error), metadata=reader.metadata)


class _Reader:
    def __init__(self, project: Project, backend: Backend) -> None:
        self._project, self._top = project, project.folder
        declared = declared_metadata(project.document.get("project", {}))
        self._set = RequirementSet(project.folder, declared, backend)
        self._files: list[str] = []  # that list packages
        self._pythons: list[str] = []
        self._notes: list[str] = []

    @property
    def metadata(self) -> Metadata:
        return self._set.packages[self._set.itself]

    def read_beside(self, installed: Installed) -> Dependencies:
        try:
            self._set.read_sources(self._top)
            list(self._lines_of(self._requirements_files()))
        except UsageError as error:  # no package is taken from that file
            self._notes.append(f"The project's own indexes, if it has any, are not known. {error}")
        on_no_index = (name for name, source in self._set.sources().assigned if not source)
        return Dependencies(
            sources=self._set.sources(without=installed.packages.keys() & on_no_index),
            installed=installed,
            folder=self._top,
            metadata=self.metadata,
            notes=tuple(self._notes),
        )

    def read(self, for_tests: bool) -> Dependencies:
        folders, needs = workspace_folders(self._top), self._set
        needs.read_sources(self._top)
        if lock := find_lock(folders):
            needs.origins |= {p.name: p.direct for p in lock.packages if p.direct}
            pinned = (p for p in lock.packages if p.version and not p.direct)
            needs.add_all(Line(f"{p.name}=={p.version}", is_constraint=True) for p in pinned)
        self._read_lists(lock)
        self._read_groups(for_tests)
        constraints = uv_tables.listed(folders, "constraint-dependencies")
        needs.add_all(Line(text, is_constraint=True) for text in constraints)
        overrides = tuple(self._overrides(folders))

        direct = {canonicalize_name(m.name): d for d, m in needs.packages.items() if m.name}
        excluded = {*direct, *uv_tables.listed(folders, "exclude-dependencies")}
        required = {
            t: name for t in needs.required if (name := Requirement(t).name) not in excluded
        }
        sources = needs.sources(without=direct)
        for name in required.values():
            if (name, None) in sources.assigned:  # the index may have a stranger's of that name
                raise UsageError(
                    f"The project takes {name} neither from one index nor from a source that can "
                    "be found. Install it in an environment, and name that with --packages-from."
                )
        built = {
            n: d for n, d in direct.items() if d != needs.itself and needs.packages[d].is_package
        }
        return Dependencies(
            required=tuple(sorted(required)),
            preferred=tuple(sorted(needs.preferred)),
            overrides=overrides,
            excluded=tuple(sorted(name for name in excluded if not PART_OF_TORCH.fullmatch(name))),
            direct=tuple(sorted(built.items())),
            pythons=tuple(filter(None, [self._pinned_python(), *self._pythons])),
            sources=sources,
            folder=self._top,
            metadata=self.metadata,
            origin=", ".join(dict.fromkeys([*self._files, *([lock.file.name] if lock else [])]))
            or None,
            notes=tuple(self._notes),
        )

    def _read_lists(self, lock: Lock | None) -> None:
        """Read the project's own list and its requirements files, or else what there is."""
        files = self._requirements_files()
        lines = list(self._lines_of(files))
        if self._project.package.dependencies and not self._project.table.requirements:
            lines = list(self._as_pins(lines))
        self._set.add_all(line for line in lines if line.is_constraint)
        self._read_metadata([line for line in lines if not line.is_constraint])
        self._set.add_all(line for line in lines if not line.is_constraint)
        self._files += map(self._name_of, files)
        if lock and lock.stands_alone and not self._files:
            # A marker on extras or groups says that a package is not installed by default.
            plain = (p for p in lock.packages if not re.search("extras|_groups", p.marker))
            self._set.add_all(Line(f"{p.name}; {p.marker}".removesuffix("; ")) for p in plain)
            self._files.append(lock.file.name)
        # A setup.py lists what its package needs, and environment.yml what its programs need too.
        if not (files or lock or self._project.package.dependencies):
            for file in [*filter(Path.is_file, (self._top / name for name in conda.FILES))][:1]:
                self._set.add_all(self._lines_of([file]))
                self._files.append(file.name)

    def _as_pins(self, lines: Sequence[Line]) -> Iterator[Line]:
        """Yield the lines of a file that was compiled from `project.dependencies`."""
        for line in lines:
            try:
                requirement = parse_requirement(line.text, self._top)
            except UsageError as error:
                self._notes.append(f"A line of requirements.txt was left out. {error}")
                continue
            yield Line(line.text, requirement.name not in ("", self._set.own_name))

    def _read_metadata(self, lines: Sequence[Line]) -> None:
        """Add what the project says that it needs, unless those lines say it otherwise."""
        metadata, itself = self.metadata, self._set.itself
        try:
            metadata = static_metadata(self._top) or self._set.describe(itself)
        except TorchtrendError as error:  # the program may run without what that file lists
            self._notes.append(f"Some of the project's packages may be missing. {error}")
        listed = [parse_requirement(line.text, self._top) for line in lines]
        pinned = {r.name for r in listed if isinstance(r, Requirement) and r.specifier}
        asks_for_it = any(
            isinstance(r, Unnamed) and r.direct.address == itself.address for r in listed
        )
        is_replaced = self._project.table.requirements and not asks_for_it
        kept = (
            text
            for text in metadata.requires
            if self._project.package.dependencies
            or not (is_replaced or parse_requirement(text, self._top).name in pinned)
        )
        self._set.packages[itself] = metadata = replace(metadata, requires=tuple(kept))
        self._pythons.append(metadata.python)
        self._files += [metadata.file] if metadata.requires else []
        self._set.add_package(itself)

    def _requirements_files(self) -> list[Path]:
        chosen = [self._top / name for name in self._project.table.requirements]
        return chosen or list(filter(Path.is_file, [self._top / "requirements.txt"]))

    def _lines_of(self, files: Sequence[Path]) -> Iterator[Line]:
        for file in files:
            if file.suffix in conda.SUFFIXES:
                yield from self._conda_lines(file)
            else:
                yield from file_lines(file, self._top, self._set.source_reader)

    def _conda_lines(self, file: Path) -> Iterator[Line]:
        listed = conda.read_conda_file(file, self._top)
        yield from map(Line, listed.packages)
        yield from (Line(name + pin, is_constraint=True) for name, pin in listed.packages.items())
        yield from listed_lines(listed.pip_lines, file, self._top, self._set.source_reader)
        self._pythons.insert(0, listed.python)
        if names := ", ".join(listed.left_out):
            self._notes.append(
                f"These conda packages of {file.name} were left out, since their names may be "
                f"others' on the index: {names}. Add any that is needed with --with."
            )

    def _read_groups(self, for_tests: bool) -> None:
        for name in (chosen := self._project.table.extras):
            if not self._add_group(canonicalize_name(name)):
                raise UsageError(f"{self._top / PYPROJECT} has no extra or group {name!r}.")
        for name in TEST_GROUPS if for_tests and not chosen else ():
            if self._add_group(name):
                return
            if (file := self._top / f"requirements-{name}.txt").is_file():
                self._set.add_all(self._lines_of([file]))
                self._files.append(file.name)
                return

    def _add_group(self, name: str) -> bool:
        """Add the packages of an extra or a group. Return False if there is none of that name."""
        texts = group_requirements(self._project, name)
        if texts is None and name not in self.metadata.extras:
            return False
        self._set.add_all(map(Line, texts or ()))
        self._set.add_package(self._set.itself, [name])
        self._files.append(self.metadata.file or PYPROJECT)
        return True

    def _overrides(self, folders: list[Path]) -> Iterator[str]:
        of_pdm = self._project.value("tool", "pdm", "resolution", "overrides") or {}
        texts = [
            f"{name} @ {pin}" if "://" in pin else name + re.sub(r"^(?=\d)", "==", pin.lstrip("*"))
            for name, pin in of_pdm.items()
        ]
        for text in [*uv_tables.listed(folders, "override-dependencies"), *texts]:
            requirement = parse_requirement(text, self._top)
            if isinstance(requirement, Unnamed) or requirement.url:
                self._set.add_all([Line(text)])
            elif not comes_with_torch(requirement.name):
                yield str(requirement)

    def _pinned_python(self) -> str:
        file = self._top / ".python-version"
        minor = file.is_file() and re.search(r"^[\w@-]*?(3\.\d+)", read_text(file), re.MULTILINE)
        return f"=={minor[1]}.*" if minor else ""

    def _name_of(self, file: Path) -> str:
        return str(file.relative_to(self._top) if file.is_relative_to(self._top) else file)
