"""The catalog: the built-in workloads, and those of the user's files and folders."""

import importlib.util
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from torchtrend import secrets
from torchtrend.authoring import DEVICE_TYPES
from torchtrend.catalog.cache import cached_listing
from torchtrend.catalog.discovery import python_files, workload_files
from torchtrend.catalog.isolated_calls import run_isolated
from torchtrend.catalog.programs import named_programs
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.model.cases import Case
from torchtrend.projects import build_settings
from torchtrend.projects.fingerprints import fingerprint, imported_by, with_imports
from torchtrend.projects.project import PYPROJECT, Project, is_configured, read_project

WIDE_MODULE = f"{BUILT_IN_PACKAGE}.ops._wide"


class WorkloadFile(NamedTuple):
    source: str  # what `loading.load` takes
    path: str
    root: str  # the folder from which it imports its neighbours

    @property
    def is_built_in(self) -> bool:
        return self.source.startswith(BUILT_IN_PACKAGE)


@dataclass(frozen=True)
class _ProjectContext:
    """What the workloads of a file get from the project that they are measured in."""

    folder: str
    roots: tuple[Path, ...]
    packages: tuple[str, ...]
    imports: str  # a hash of the project's modules that the file imports


@dataclass(frozen=True)
class Problem:
    """The reason that a file, or one workload in it, cannot be listed."""

    file: str
    line: int
    message: str
    workload: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"

    def hides(self, selectors: Sequence[str | Path]) -> bool:
        """True if the selectors might have chosen a case that is missing because of this."""
        return any(
            Path(self.file).is_relative_to(selector)
            if isinstance(selector, Path)
            else selector == "all" or selector.startswith("suite:") or "*" in selector
            for selector in selectors
        )


def _no_cases() -> dict[str, list[Case]]:
    return {device_type: [] for device_type in DEVICE_TYPES}


@dataclass(frozen=True, eq=False)
class Catalog:
    """Cases by device type.

    `other_sizes` have the parameters of the other device type, and are chosen only by full name.
    """

    cases: dict[str, list[Case]] = field(default_factory=_no_cases)
    other_sizes: dict[str, list[Case]] = field(default_factory=_no_cases)
    problems: list[Problem] = field(default_factory=list)

    def setups(self, device_type: str, wanted: Iterable[Case] = ()) -> dict[str, Case]:
        """Return cases by set-up. Those of `ops-wide` are included if a `wanted` case is one."""
        needs_wide = any(case.source == WIDE_MODULE for case in wanted)
        wide = wide_catalog().cases[device_type] if needs_wide else []
        return {c.setup: c for c in wide + self.other_sizes[device_type] + self.cases[device_type]}


def list_catalog(
    paths: Sequence[Path] = (),
    *,
    built_in: bool = True,
    project: Project | None = None,
    in_project: Sequence[Path] = (),
    programs: Sequence[Case] = (),
) -> Catalog:
    """List the cases of the paths. A user's workload replaces a built-in one of the same name.

    A folder with `[tool.torchtrend]` is a project. The path of its pyproject.toml stands for its
    programs alone. The paths `in_project` belong to `project`.
    """
    files: dict[WorkloadFile, _ProjectContext | None] = {}
    all_programs, problems = list(programs), []
    for path in paths:
        own_project = None
        try:
            own_project = _project_at(path)
            all_programs += named_programs(own_project) if own_project else []
        except UsageError as error:
            pyproject = path / PYPROJECT if path.is_dir() else path
            problems.append(Problem(str(pyproject), 1, str(error).removeprefix(f"{pyproject}: ")))
        owner = own_project or (project if path in in_project else None)
        for file in _user_files(path):
            files[file] = _project_context(Path(file.path), owner) if owner else files.get(file)
    watched = _with_neighbours(files).union(
        *(with_imports([Path(file.path)], [Path(file.root)]) for file in files)
    )
    if built_in:
        files |= dict.fromkeys(_built_in_files())
        watched |= _built_in_watched()
    mtimes = frozenset((file, file.stat().st_mtime_ns) for file in watched if file.exists())
    unique_programs = tuple(dict.fromkeys(all_programs))
    return _build_catalog(tuple(files.items()), unique_programs, tuple(problems), mtimes)


@cache
def wide_catalog() -> Catalog:
    """List the suite `ops-wide`. It has ten times the cases of all others, so it is kept apart."""
    catalog = Catalog()
    list_files = partial(_list_files, [file_of(WIDE_MODULE)])
    (listing,) = cached_listing(built_in_folder(), "wide", list_files)
    for problem in listing["problems"]:
        raise TorchtrendError(f"The suite ops-wide cannot be listed: {Problem(**problem)}")
    for workload in listing["workloads"]:
        _add_cases(catalog, workload)
    return catalog


def file_of(source: str) -> WorkloadFile:
    """Locate a built-in module's name, or a user's file's absolute path."""
    if not source.startswith(BUILT_IN_PACKAGE):
        return WorkloadFile(source, source, str(Path(source).parent))
    root = built_in_folder()
    parts = source.removeprefix(BUILT_IN_PACKAGE).split(".")
    return WorkloadFile(source, f"{root.joinpath(*parts)}.py", str(root))


def built_in_folder() -> Path:
    spec = importlib.util.find_spec(BUILT_IN_PACKAGE)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


@lru_cache(maxsize=4)
def _build_catalog(
    files: tuple[tuple[WorkloadFile, _ProjectContext | None], ...],
    programs: tuple[Case, ...],
    problems: tuple[Problem, ...],
    mtimes: object,  # only part of the cache's key
) -> Catalog:
    catalog = Catalog(problems=list(problems))
    declared_at: dict[str, str] = {}
    built_in_names = set()

    def report_duplicate(kind: str, name: str, file: str, line: int) -> None:
        message = f"the {kind} {name} is already declared at {declared_at[name]}; rename one"
        catalog.problems.append(Problem(file, line, message, name))

    for case in programs:
        if case.workload in declared_at:
            report_duplicate("program", case.workload, case.source, 1)
            continue
        declared_at[case.workload] = case.source
        for cases in catalog.cases.values():
            cases.append(case)
    for (file, _), listing in zip(files, _listings(dict(files)), strict=True):
        for problem in (Problem(**fields) for fields in listing["problems"]):
            catalog.problems.append(problem)
            if problem.workload:  # a built-in must not run in the place of a user's broken one
                declared_at.setdefault(problem.workload, f"{problem.file}:{problem.line}")
        for workload in listing["workloads"]:
            name = workload["workload"]
            if name not in declared_at:
                declared_at[name] = f"{workload['file']}:{workload['line']}"
                _add_cases(catalog, workload)
                if file.is_built_in:
                    built_in_names.add(name)
            elif not file.is_built_in or name in built_in_names:
                report_duplicate("workload", name, workload["file"], workload["line"])
    return catalog


def _listings(contexts: Mapping[WorkloadFile, _ProjectContext | None]) -> list[Any]:
    """Return each file's listing. The built-in files, if any, must come last."""
    listings = []
    users = [(file, context) for file, context in contexts.items() if not file.is_built_in]
    for roots, group in groupby(users, lambda pair: pair[1].roots if pair[1] else ()):
        requests: list[Sequence[object]] = [
            (*file, context and vars(context) | {"roots": []}) for file, context in group
        ]
        listings += _list_files(requests, roots)
    if built_in := [file for file in contexts if file.is_built_in]:
        listings += cached_listing(built_in_folder(), "cases", partial(_list_files, built_in))
    return listings


def _list_files(requests: Sequence[Sequence[object]], roots: Sequence[Path] = ()) -> list[Any]:
    listings, refusals = run_isolated("file_listing", requests, roots)
    for problem in (problem for listing in listings for problem in listing["problems"]):
        problem["message"] = secrets.of_this_process().mask_output(problem["message"])
        if refusals:
            problem["message"] += (
                f". Files are listed in a sandbox, where one tried to {refusals[0].attempt} and "
                "was refused; do such work inside a workload's function"
            )
    return listings


def _add_cases(catalog: Catalog, workload: dict[str, Any]) -> None:
    shared = {**workload["shared"], "packages": tuple(workload["shared"]["packages"])}
    for target, key in [(catalog.cases, "cases"), (catalog.other_sizes, "other_sizes")]:
        for device, cases in workload[key].items():
            target[device] += [Case(**shared, **{**c, "suites": tuple(c["suites"])}) for c in cases]


def _project_at(path: Path) -> Project | None:
    if path.name == PYPROJECT and path.is_file():
        return read_project(path.parent.resolve())
    return read_project(path.resolve()) if is_configured(path) else None


def _project_context(file: Path, project: Project) -> _ProjectContext:
    packages = build_settings.packages(build_settings.unlabelled(project.table.packages))
    imports = fingerprint(imported_by(file, project.roots), project.roots)
    return _ProjectContext(str(project.folder), tuple(project.roots), packages, imports)


def _user_files(path: Path) -> list[WorkloadFile]:
    if not path.exists():
        raise UsageError(f"There is no workload file or folder at {path}.")
    if path.name == PYPROJECT:
        return []
    path = path.resolve()
    return [file_of(str(file)) for file in (workload_files(path) if path.is_dir() else [path])]


@cache
def _built_in_files() -> tuple[WorkloadFile, ...]:
    root = built_in_folder()
    modules = (file.relative_to(root).with_suffix("").parts for file in python_files(root))
    return tuple(file_of(".".join((BUILT_IN_PACKAGE, *parts))) for parts in modules)


@cache
def _built_in_watched() -> set[Path]:
    return _with_neighbours(_built_in_files())


def _with_neighbours(files: Collection[WorkloadFile]) -> set[Path]:
    """Return the files' paths, and those of the neighbours that they may import."""
    neighbours = (Path(root).glob("*.py") for root in {file.root for file in files})
    return {Path(file.path) for file in files}.union(*neighbours)
