"""The packages that a project needs, without the pins that would tie it to one torch."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.projects import conda, uv_tables
from torchtrend.projects.direct import Direct, from_address
from torchtrend.projects.installed import Installed
from torchtrend.projects.locks import find_lock
from torchtrend.projects.metadata import (
    Metadata,
    declared_metadata,
    poetry_groups,
    static_metadata,
)
from torchtrend.projects.project import PYPROJECT, Project
from torchtrend.projects.requirement_files import (
    Line,
    Unnamed,
    file_lines,
    listed_lines,
    parse_requirement,
)
from torchtrend.projects.sources import SourceReader, Sources, workspace_folders
from torchtrend.projects.text_files import read_text
from torchtrend.projects.torch_packages import (
    IN_EVERY_ENVIRONMENT,
    NEEDED_BY_TORCH,
    PART_OF_TORCH,
    TIED_TO_TORCH,
    comes_with_torch,
)

TEST_GROUPS = ("test", "tests", "testing", "dev")  # tests get the first of these that exists
_EXACT = re.compile(r"([\w-]+==[\w.+!]+)(;.*)?")

Backend = Callable[[Direct, Sources], Metadata]  # fetches a package, and has it describe itself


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

    def from_index(self, names: Collection[str]) -> "Dependencies":
        """Return them with those packages taken from an index, whatever source they have."""
        direct = tuple((name, source) for name, source in self.direct if name not in names)
        excluded = tuple(name for name in self.excluded if name not in names)
        return replace(self, direct=direct, excluded=excluded)


def dependencies(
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
        self._project, self._top, self._backend = project, project.folder, backend
        self.metadata = declared_metadata(project.document.get("project", {}))
        self._itself = Direct.at(project.folder, editable=True)
        self._sources = SourceReader()
        self._required, self._preferred = set[str](), set[str]()
        self._origins: dict[str, Direct] = {}  # by name, as a lock or `[tool.uv]` has them
        self._packages: dict[Direct, Metadata] = {}  # the project, and those from no index
        self._added: set[tuple[Direct, str | None]] = set()  # each with an extra
        self._files: list[str] = []
        self._pythons: list[str] = []
        self._notes: list[str] = []

    def read_beside(self, installed: Installed) -> Dependencies:
        try:
            self._read_sources(self._top)
            list(self._requirement_lines())
        except UsageError as error:  # no package is taken from that file
            self._notes.append(f"The project's own indexes, if it has any, are not known. {error}")
        return Dependencies(
            notes=tuple(self._notes),
            sources=self._result_sources(installed.packages, only_direct=True),
            installed=installed,
            folder=self._top,
            metadata=self.metadata,
        )

    def read(self, for_tests: bool) -> Dependencies:
        folders = workspace_folders(self._top)
        self._read_sources(self._top)
        if lock := find_lock(folders):
            self._origins |= {p.name: p.direct for p in lock.packages if p.direct}
            pinned = (p for p in lock.packages if p.version and not p.direct)
            self._add_all(Line(f"{p.name}=={p.version}", is_constraint=True) for p in pinned)
        # Beside `project.dependencies`, requirements.txt is taken to be compiled from them.
        only_pins = self._project.package.dependencies and not self._project.table.requirements
        lines = list(self._requirement_lines())
        self._add_all(Line(line.text, True) for line in lines if only_pins or line.is_constraint)
        self._read_own_metadata()
        self._add_all(() if only_pins else lines)
        self._files += map(self._name_of, self._requirements_files())
        if lock and lock.stands_alone and not self._declares_packages:
            # A marker on extras or groups says that a package is not installed by default.
            plain = (p for p in lock.packages if not re.search("extras|_groups", p.marker))
            self._add_all(Line(f"{p.name}; {p.marker}".removesuffix("; ")) for p in plain)
        if not self._declares_packages:
            self._read_conda_file()
        self._read_groups(for_tests)
        constraints = uv_tables.listed(folders, "constraint-dependencies")
        self._add_all(Line(text, is_constraint=True) for text in constraints)
        overrides = list(self._overrides(folders))

        direct = {canonicalize_name(m.name): d for d, m in self._packages.items() if m.name}
        excluded = {*direct, *uv_tables.listed(folders, "exclude-dependencies")}
        required = [text for text in self._required if Requirement(text).name not in excluded]
        sources = self._result_sources(direct)
        for name in (Requirement(text).name for text in required):
            if (name, None) in sources.assigned:  # the index may have a stranger's of that name
                raise UsageError(
                    f"The project takes {name} neither from one index nor from a source that can "
                    "be found. Install it in an environment, and name that with --packages-from."
                )
        files = [*self._files, *([lock.file.name] if lock else [])]
        return Dependencies(
            required=tuple(sorted(required)),
            preferred=tuple(sorted(self._preferred)),
            overrides=tuple(overrides),
            excluded=tuple(sorted(name for name in excluded if not comes_with_torch(name))),
            direct=tuple((name, d) for name, d in sorted(direct.items()) if d != self._itself),
            pythons=tuple(filter(None, [self._pinned_python(), *self._pythons])),
            sources=sources,
            folder=self._top,
            metadata=self.metadata,
            origin=", ".join(dict.fromkeys(files)) or None,
            notes=tuple(self._notes),
        )

    @property
    def _declares_packages(self) -> bool:
        return bool(self._files)

    def _read_sources(self, folder: Path) -> None:
        def is_never_private(name: str) -> bool:
            return name in IN_EVERY_ENVIRONMENT or comes_with_torch(name)

        self._sources.read_project_files(folder, is_never_private)
        self._origins = uv_tables.direct_sources(workspace_folders(folder)) | self._origins

    def _result_sources(self, present: Collection[str], only_direct: bool = False) -> Sources:
        """Return the sources, without those of packages that need no index."""
        sources, own_name = self._sources.result(), canonicalize_name(self.metadata.name)
        assigned = (
            (name, source)
            for name, source in sources.assigned
            if not comes_with_torch(name) and name != own_name
            if name not in present or (only_direct and source)
        )
        return replace(sources, assigned=tuple(assigned))

    def _read_own_metadata(self) -> None:
        try:
            self.metadata = static_metadata(self._top) or self._describe(self._itself)
        except TorchtrendError as error:  # the program may run without what that file lists
            self._notes.append(f"Some of the project's packages may be missing. {error}")
        self._packages[self._itself] = self.metadata
        self._pythons.append(self.metadata.python)
        self._files += [self.metadata.file] if self.metadata.requires else []
        self._add_package(self._itself, ())

    def _requirements_files(self) -> list[Path]:
        chosen = [self._top / name for name in self._project.table.requirements]
        return chosen or list(filter(Path.is_file, [self._top / "requirements.txt"]))

    def _requirement_lines(self) -> Iterator[Line]:
        for file in self._requirements_files():
            yield from file_lines(file, self._top, self._sources)

    def _read_conda_file(self) -> None:
        for file in list(filter(Path.is_file, (self._top / name for name in conda.FILES)))[:1]:
            listed = conda.read_conda_file(file)
            self._add_all(map(Line, listed.packages))
            self._add_all(Line(name + pin, True) for name, pin in listed.packages.items())
            self._add_all(listed_lines(listed.pip_lines, file, self._top, self._sources))
            self._pythons.insert(0, listed.python)
            self._files.append(file.name)
            if names := ", ".join(listed.left_out):
                self._notes.append(
                    f"These conda packages of {file.name} were left out, since their names may "
                    f"be others' on the index: {names}. Add any that is needed with --with."
                )

    def _read_groups(self, for_tests: bool) -> None:
        for name in (chosen := self._project.table.extras):
            if not self._add_group(name):
                raise UsageError(f"{self._top / PYPROJECT} has no extra or group {name!r}.")
        for name in TEST_GROUPS if for_tests and not chosen else ():
            if self._add_group(name):
                return
            if (file := self._top / f"requirements-{name}.txt").is_file():
                self._add_all(file_lines(file, self._top, self._sources))
                self._files.append(file.name)
                return

    def _add_group(self, name: str) -> bool:
        """Add the packages of an extra or a group. Return False if there is none of that name."""
        name, value = canonicalize_name(name), self._project.value
        standard = value("dependency-groups") or {}
        groups = dict(value("tool", "pdm", "dev-dependencies") or {})
        groups |= {"dev": texts} if (texts := value("tool", "uv", "dev-dependencies")) else {}
        groups |= poetry_groups(self._top) if value("tool", "poetry", "dependencies") else {}
        if name in map(canonicalize_name, standard):
            try:
                groups[name] = resolve_dependency_groups(standard, name)
            except ExceptionGroup as errors:
                reason = str(errors.exceptions[0]).partition("\n")[0]
                raise UsageError(f"{self._top / PYPROJECT}: the group {name}: {reason}") from None
        self._add_all(map(Line, groups.get(name, ())))
        self._add_package(self._itself, [name])
        if is_known := name in groups or name in self.metadata.extras:
            self._files.append(self.metadata.file or PYPROJECT)
        return is_known

    def _overrides(self, folders: list[Path]) -> Iterator[str]:
        of_pdm = self._project.value("tool", "pdm", "resolution", "overrides") or {}
        texts = [name + re.sub(r"^(?=\d)", "==", pin) for name, pin in of_pdm.items()]
        for text in [*uv_tables.listed(folders, "override-dependencies"), *texts]:
            requirement = parse_requirement(text, self._top)
            if isinstance(requirement, Unnamed) or requirement.url:
                self._add(Line(text), self._top)
            elif not comes_with_torch(requirement.name):
                yield str(requirement)

    def _pinned_python(self) -> str:
        file = self._top / ".python-version"
        minor = file.is_file() and re.search(r"^[\w@-]*?(3\.\d+)", read_text(file), re.MULTILINE)
        return f"=={minor[1]}.*" if minor else ""

    def _add_all(self, lines: Iterable[Line], folder: Path | None = None) -> None:
        for line in lines:
            self._add(line, folder or self._top)

    def _add(self, line: Line, folder: Path) -> None:
        requirement = parse_requirement(line.text, folder)
        name = requirement.name
        # Older Debian and Ubuntu make `pip freeze` list pkg-resources, which does not exist.
        if PART_OF_TORCH.fullmatch(name) or name == "pkg-resources":
            return
        if name in TIED_TO_TORCH:
            self._required |= set() if line.is_constraint else {_without_versions(requirement)}
        elif direct := self._direct_of(requirement, folder, line.text.startswith("-")):
            if line.is_constraint:
                self._origins.setdefault(name, direct)
            elif not requirement.marker or requirement.marker.evaluate():
                self._add_package(direct, requirement.extras)
        elif isinstance(requirement, Requirement):
            self._add_from_index(requirement, line.is_constraint)

    def _direct_of(
        self, requirement: Requirement | Unnamed, folder: Path, editable: bool
    ) -> Direct | None:
        if requirement.name and requirement.name == canonicalize_name(self.metadata.name):
            return self._itself
        if known := self._origins.get(requirement.name):  # a lock has the very commit
            return known
        if isinstance(requirement, Unnamed):
            return requirement.direct
        return from_address(requirement.url, folder, editable) if requirement.url else None

    def _add_from_index(self, requirement: Requirement, is_constraint: bool) -> None:
        name = requirement.name
        is_preference = is_constraint or name in NEEDED_BY_TORCH
        if is_preference and requirement.specifier:
            marker = f"; {requirement.marker}" if requirement.marker else ""
            self._preferred.add(f"{name}{requirement.specifier}{marker}")
        if not is_constraint:
            self._required.add(
                _without_versions(requirement) if is_preference else str(requirement)
            )

    def _add_package(self, direct: Direct, extras: Iterable[str]) -> None:
        """Add a package that is on no index, and what it needs."""
        folder = Path(direct.address) if direct.kind == "path" else self._top
        direct = self._itself if direct.address == self._itself.address else direct
        if direct not in self._packages:
            self._packages[direct] = self._describe(direct)
            if direct.kind == "path" and folder.is_dir():
                self._read_sources(folder)
        metadata = self._packages[direct]
        for extra in [None, *map(canonicalize_name, extras)]:
            if (direct, extra) not in self._added:
                self._added.add((direct, extra))
                texts = metadata.extras.get(extra, ()) if extra else metadata.requires
                self._add_all(map(Line, texts), folder)

    def _describe(self, direct: Direct) -> Metadata:
        return self._backend(direct, self._result_sources(()))

    def _name_of(self, file: Path) -> str:
        return str(file.relative_to(self._top) if file.is_relative_to(self._top) else file)


def _without_versions(requirement: Requirement | Unnamed) -> str:
    if isinstance(requirement, Unnamed):
        return requirement.name
    requirement.specifier, requirement.url = SpecifierSet(), None
    return str(requirement)
