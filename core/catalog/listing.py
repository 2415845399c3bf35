"""The catalog: the built-in workloads, and those of the user's files and folders."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import torchtrend
from torchtrend import secrets
from torchtrend.authoring import DEVICE_TYPES
from torchtrend.catalog.discovery import built_in_folder, locate, python_files, workload_files
from torchtrend.catalog.isolated_calls import run_isolated
from torchtrend.catalog.programs import named_programs
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.files import write_atomically
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.model.cases import Case
from torchtrend.projects import build_settings
from torchtrend.projects.fingerprints import fingerprint, imported_by, with_imports
from torchtrend.projects.project import (
    PYPROJECT,
    Project,
    PyprojectError,
    is_configured,
    read_project,
)

WIDE_MODULE = f"{BUILT_IN_PACKAGE}.ops._wide"


class _File(NamedTuple):
    """A workload file, and what it gets from the project that it is measured in."""

    source: str  # what `loading.load` takes
    project: str | None = None
    roots: tuple[Path, ...] = ()
    packages: tuple[str, ...] = ()
    imports: str | None = None  # a hash of the project's modules that the file imports

    @property
    def is_built_in(self) -> bool:
        return self.source.startswith(BUILT_IN_PACKAGE)


@dataclass(frozen=True)
class Problem:
    """The reason that a file, or one workload in it, cannot be listed."""

    file: str
    line: int
    message: str
    workload: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"

    def may_hide(self, selectors: Sequence[str | Path]) -> bool:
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
    user_files: dict[Path, _File] = {}
    all_programs, problems = list(programs), []
    for path in paths:
        own_project = None
        try:
            own_project = _project_at(path)
            all_programs += named_programs(own_project) if own_project else []
        except UsageError as error:
            pyproject = path / PYPROJECT if path.is_dir() else path
            reason = error.reason if isinstance(error, PyprojectError) else str(error)
            problems.append(Problem(str(pyproject), 1, reason))
        owner = own_project or (project if path in in_project else None)
        for file in _user_files(path):
            if owner or file not in user_files:
                user_files[file] = _project_file(file, owner) if owner else _File(str(file))
    files = (*user_files.values(), *(_built_in_files() if built_in else ()))
    return _build_catalog(
        files, tuple(dict.fromkeys(all_programs)), tuple(problems), _mtimes(files)
    )


@cache
def wide_catalog() -> Catalog:
    """List the suite `ops-wide`. It has ten times the cases of all others, so it is kept apart."""
    catalog = Catalog()
    file = _File(WIDE_MODULE)
    (listing,) = cached_listing(built_in_folder(), "wide", partial(_list_files, [file]))
    for problem in listing["problems"]:
        raise TorchtrendError(f"The suite ops-wide cannot be listed: {Problem(**problem)}")
    for workload in listing["workloads"]:
        _add_cases(catalog, workload, file)
    return catalog


def cached_listing(folder: Path, name: str, list_files: Callable[[], list[Any]]) -> list[Any]:
    """Return `list_files()`, cached until a workload or the code that lists it changes.

    A listing takes seconds. It is stored beside the folder's bytecode, unless that is read-only.
    """
    core = Path(torchtrend.__file__).parent
    our_code = (core.glob(pattern) for pattern in ("*.py", "catalog/*.py", "projects/*.py"))
    sources = sorted(chain(folder.rglob("*.py"), *our_code))
    parts = [sys.version.encode(), bytes(folder), *(path.read_bytes() for path in sources)]
    key = hashlib.sha256(b"\0".join(parts)).hexdigest()
    file = folder / "__pycache__" / f"{name}.json"
    with suppress(OSError, ValueError, KeyError):
        cached: list[Any] = json.loads(file.read_bytes())[key]
        return cached
    listings = list_files()
    if not any(listing["problems"] for listing in listings):  # a time-out may not come again
        with suppress(OSError):
            write_atomically(file, json.dumps({key: listings}).encode())
    return listings


@lru_cache(maxsize=4)
def _build_catalog(
    files: tuple[_File, ...],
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
    for file, listing in zip(files, _listings(files), strict=True):
        for problem in (Problem(**fields) for fields in listing["problems"]):
            catalog.problems.append(problem)
            if problem.workload:  # a built-in must not run in the place of a user's broken one
                declared_at.setdefault(problem.workload, f"{problem.file}:{problem.line}")
        for workload in listing["workloads"]:
            name = workload["workload"]
            if name not in declared_at:
                declared_at[name] = f"{workload['file']}:{workload['line']}"
                _add_cases(catalog, workload, file)
                if file.is_built_in:
                    built_in_names.add(name)
            elif not file.is_built_in or name in built_in_names:
                report_duplicate("workload", name, workload["file"], workload["line"])
    return catalog


def _listings(files: Iterable[_File]) -> Iterator[Any]:
    for (is_built_in, _), group in groupby(files, lambda file: (file.is_built_in, file.roots)):
        list_files = partial(_list_files, list(group))
        if is_built_in:
            yield from cached_listing(built_in_folder(), "cases", list_files)
        else:
            yield from list_files()


def _list_files(files: Sequence[_File]) -> list[Any]:
    """List files that have the same `roots` in one subprocess."""
    requests = {file.source: file.imports for file in files}
    listings, refusals = run_isolated("file_listing", requests, files[0].roots)
    for problem in (problem for listing in listings for problem in listing["problems"]):
        problem["message"] = secrets.of_this_process().mask_output(problem["message"])
        if refusals:
            problem["message"] += (
                f". Files are listed in a sandbox, where one tried to {refusals[0].attempt} and "
                "was refused; do such work inside a workload's function"
            )
    return listings


def _add_cases(catalog: Catalog, workload: dict[str, Any], file: _File) -> None:
    packages = (*workload["packages"], *file.packages)
    shared = workload["shared"] | {"packages": packages, "project": file.project}
    for target, key in [(catalog.cases, "cases"), (catalog.other_sizes, "other_sizes")]:
        for device, cases in workload[key].items():
            target[device] += [Case(**shared, **{**c, "suites": tuple(c["suites"])}) for c in cases]


def _project_at(path: Path) -> Project | None:
    if path.name == PYPROJECT and path.is_file():
        return read_project(path.parent.resolve())
    return read_project(path.resolve()) if is_configured(path) else None


def _project_file(file: Path, project: Project) -> _File:
    packages = build_settings.packages(build_settings.unlabelled(project.table.packages))
    imports = fingerprint(imported_by(file, project.roots), project.roots)
    return _File(str(file), str(project.folder), tuple(project.roots), packages, imports)


def _user_files(path: Path) -> Iterable[Path]:
    if not path.exists():
        raise UsageError(f"There is no workload file or folder at {path}.")
    if path.name == PYPROJECT:
        return []
    return workload_files(path.resolve()) if path.is_dir() else [path.resolve()]


@cache
def _built_in_files() -> list[_File]:
    root = built_in_folder()
    modules = (file.relative_to(root).with_suffix("").parts for file in python_files(root))
    return [_File(".".join((BUILT_IN_PACKAGE, *parts))) for parts in modules]


def _mtimes(files: Sequence[_File]) -> frozenset[tuple[Path, int]]:
    """Return when the files, their neighbours and what the users' files import were changed."""
    roots = dict(locate(file.source) for file in files)
    paths = set(roots).union(*(root.glob("*.py") for root in set(roots.values())))
    for path in (Path(file.source) for file in files if not file.is_built_in):
        paths |= with_imports([path], [path.parent])
    return frozenset((path, path.stat().st_mtime_ns) for path in paths if path.exists())
