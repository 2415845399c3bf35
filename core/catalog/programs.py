"""Turn a project's commands and tests into cases."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

from torchtrend import secrets
from torchtrend.catalog.header import HeaderError, declared_packages
from torchtrend.errors import UsageError
from torchtrend.model.cases import Case
from torchtrend.model.programs import Program
from torchtrend.projects import build_settings, notebooks
from torchtrend.projects.fingerprints import fingerprint, module_files, short_hash
from torchtrend.projects.project import PYPROJECT, ProgramTable, Project, PyprojectError

COMMAND_NAME, TESTS_NAME = "program", "tests"  # of the cases given on the command line
PROGRAMS_SUITE = "programs"  # of those that have a name
PYTHON = re.compile(r"python[\d.]*")
RUNNERS = ("uv", "poetry", "pdm", "pipenv", "conda", "micromamba", "pixi", "hatch")
SHELL_OPERATORS = ("&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1")
CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", notebooks.SUFFIX)


def named_programs(project: Project) -> list[Case]:
    """Return a case for each program that the project's pyproject.toml declares."""
    cases = []
    for name, declared in project.table.programs.items():
        try:
            if bool(declared.command) == bool(declared.pytest):
                raise UsageError("Give it either `command` or `pytest`.")
            texts = [*declared.env, *declared.packages]
            if build_settings.BuildOptions(texts).labels:
                raise UsageError("Its `env` and `with` hold for every build, and take no label.")
            cases.append(replace(program_case(name, declared, project), suites=(PROGRAMS_SUITE,)))
        except UsageError as error:
            raise PyprojectError(project.folder, f"the program {name}: {error}") from None
    return cases


def program_case(name: str, declared: ProgramTable, project: Project) -> Case:
    """Return a program's case, with the variables and packages that the whole project sets."""
    table, unlabelled = project.table, build_settings.unlabelled
    # As in a shell, the command may start with assignments such as `SEED=1`.
    assigned = list(takewhile(re.compile(r"\w+=").match, declared.command))
    command = declared.command[len(assigned) :]
    program = Program(
        command=_check_command(command, project) if declared.command else (),
        tests=tuple(_relative_target(project, target) for target in declared.pytest),
        variables=build_settings.variables([*unlabelled(table.env), *declared.env, *assigned]),
        whole=declared.whole,
        network=declared.network or table.network,
        limits=tuple((table.limits | declared.limits).values()),
    )
    files = list(_command_files(program.command, project))
    own_packages = [package for file in files[:1] for package in _header_packages(file)]
    files += _test_files(program.tests, project)
    if program.notebook:
        cells = notebooks.read_cells(project.folder / program.notebook)
        own_packages += ["ipython"] if notebooks.needs_ipython(cells.values()) else []
        files = [project.folder / program.notebook]
    if program.tests:
        own_packages.append("pytest")
        if any(re.search(rb"\bbenchmark[(.]", file.read_bytes()) for file in files):
            own_packages.append("pytest-benchmark")
    packages = build_settings.packages([*unlabelled(table.packages), *declared.packages])
    identity = project.name, *_identity(program), packages
    passed_secrets = secrets.in_passed_variables(program.variables)
    known_secrets = _own_secrets(program) | passed_secrets | secrets.of_this_process()
    return Case(
        workload=name,
        revision=declared.revision or short_hash(*identity, fingerprint(files, project.roots)),
        description=known_secrets.mask_command(program.command or ["pytest", *program.tests]),
        packages=(*own_packages, *packages),
        source=str(project.folder / PYPROJECT),
        project=str(project.folder),
        project_name=project.package.name or None,
        program=program,
    )


def on_a_branch(case: Case) -> Case:
    """Return a program with a revision that leaves its code out, since each commit has its own."""
    assert case.program
    return replace(case, revision=short_hash(*_identity(case.program), case.program.tests))


def _identity(program: Program) -> tuple[object, ...]:
    # Secrets are masked, so a new token keeps the series and the revision gives no password away.
    mask_each = _own_secrets(program).mask_each
    return mask_each(program.command), mask_each(program.variables), program.whole


def _own_secrets(program: Program) -> secrets.Secrets:
    return secrets.in_command(program.command) | secrets.in_variables(program.variables)


def cases_for_test_id(cases: Sequence[Case], test_id: str) -> list[Case]:
    """Return a case for the test if a program covers its file, or else nothing.

    Only pytest knows which tests there are, so the rest of the id is not checked.
    """
    file, separator, _ = test_id.partition("::")
    for case in cases if separator else ():
        targets = case.program.tests if case.program else ()
        if any(Path(file).is_relative_to(target.partition("::")[0]) for target in targets):
            return [replace(case, variant=test_id)]
    return []


def _check_command(words: list[str], project: Project) -> tuple[str, ...]:
    """Return the command with plain `python`, or raise if it cannot be measured.

    A command that picks its own Python would measure the same torch under every build.
    """
    if len(words) == 1 and " " in words[0] and not os.path.isfile(project.folder / words[0]):  # noqa: PTH113
        shown = secrets.in_command(words).mask(words[0])
        raise UsageError(f"Write the command without the quotes around {shown!r}.")
    if not words:
        raise UsageError("The command is empty.")
    if operator := next((word for word in words if word in SHELL_OPERATORS), None):
        raise UsageError(f"No shell reads the command, so {operator} needs one: sh -c '...'.")
    first, name = words[0], Path(words[0]).name
    if (name in RUNNERS and "run" in words[1:2]) or ("/" in first and PYTHON.fullmatch(name)):
        raise UsageError(
            f"{first} would bring its own torch. Start the command with plain `python`, so that "
            "each build runs it with its own torch."
        )
    notebook, *arguments = words[1:] if PYTHON.fullmatch(first) and words[1:] else words
    if notebook.lower().endswith(notebooks.SUFFIX):
        if arguments:
            raise UsageError(f"A notebook takes no arguments. Write only {notebook}.")
        return (notebook,)
    if PYTHON.fullmatch(first):
        return "python", *words[1:]
    return ("python", *words) if first.endswith(".py") else tuple(words)


def _relative_target(project: Project, target: str) -> str:
    """Return a pytest target relative to the project, so that it holds in any copy of it."""
    file, separator, test = target.partition("::")
    path = (project.folder / file).resolve()
    if not path.exists() or not path.is_relative_to(project.folder):
        raise UsageError(f"There is no test file or folder {file} in {project.folder}.")
    return f"{path.relative_to(project.folder)}{separator}{test}"


def _command_files(command: Sequence[str], project: Project) -> Iterator[Path]:
    """Yield the project's files that the command names: as paths, with `-m` or as a script."""
    for previous, word in pairwise(["", *command]):
        file = project.folder / word.rpartition("=")[2]
        if word.endswith(CODE_SUFFIXES) and os.path.isfile(file):  # noqa: PTH113
            yield file
        elif previous == "-m":
            yield from module_files(f"{word}.__main__", project.roots)
        elif not previous and word in project.package.scripts:
            yield from module_files(project.package.scripts[word].partition(":")[0], project.roots)


def _header_packages(file: Path) -> tuple[str, ...]:
    try:
        return declared_packages(file) if file.suffix == ".py" else ()
    except HeaderError as error:
        raise UsageError(f"{file}: {error}.") from None
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{file}: {error}. Save it as UTF-8.") from None


def _test_files(targets: Sequence[str], project: Project) -> Iterator[Path]:
    """Yield the test files of pytest targets, and the conftest.py files above them."""
    for path in (project.folder / target.partition("::")[0] for target in targets):
        yield from _tests_under(path) if path.is_dir() else [path]
        above = (folder for folder in path.parents if folder.is_relative_to(project.folder))
        yield from filter(Path.is_file, (folder / "conftest.py" for folder in above))


def _tests_under(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.suffix == ".py" and "test" in entry.stem and entry.is_file():
            yield entry
        elif entry.is_dir() and not (entry.name.startswith(".") or entry.is_symlink()):
            yield from () if (entry / "pyvenv.cfg").exists() else _tests_under(entry)
