"""From the command after `--`, the flags and `[tool.torchtrend]` to programs and build settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchtrend.catalog.programs import COMMAND_NAME, TESTS_NAME, program_case
from torchtrend.cli.current import choose_environment
from torchtrend.cli.flags import Request
from torchtrend.errors import UsageError
from torchtrend.model import build_specs
from torchtrend.model.cases import Case
from torchtrend.projects.build_settings import BuildOptions, split_label
from torchtrend.projects.project import ProgramTable, Project, is_configured, read_project


@dataclass(frozen=True)
class ProjectChoice:
    """The project of a request, the programs to run in it, and the settings of the builds."""

    project: Project | None = None
    programs: Sequence[Case] = ()
    settings: BuildOptions = field(default_factory=BuildOptions)
    packages_from: str | None = None  # as a case has it


def choose_programs(request: Request, *, bisects: bool = False) -> ProjectChoice:
    """Return what the request names, or the project's own program if it names nothing."""
    choice = _choose(request)
    packages_from, current = choose_environment(request, choice.project, bisects=bisects)
    settings = replace(choice.settings, current=current)
    return replace(choice, settings=settings, packages_from=packages_from)


def _choose(request: Request) -> ProjectChoice:
    project = _project(request)
    runs_own_command = project and project.table.command and not request.selects_workloads
    if request.whole and not (request.command or runs_own_command):
        raise UsageError("--whole is for a command after --. A named program takes whole = true.")
    if project is None:
        settings = BuildOptions(request.variables or [], request.packages or [])
        return ProjectChoice(settings=settings)
    programs = _programs(request, project)
    if (request.project or request.refs) and not (programs or request.selects_workloads):
        raise UsageError("Say what to run in the project: a command after --, --pytest or -w.")
    return ProjectChoice(project, programs, _build_settings(request, project))


def _project(request: Request) -> Project | None:
    needs_project = request.project or request.command is not None or request.tests or request.refs
    needs_project = needs_project or request.packages_from
    return read_project(request.folder) if needs_project or is_configured(request.folder) else None


def _programs(request: Request, project: Project) -> list[Case]:
    table, command = project.table, request.command
    tests = [_test_target(target, project) for target in request.tests or []]
    if command is not None and not command:
        raise UsageError("There is no command after `--`.")
    if not (command or tests or request.selects_workloads):
        command, tests = table.command, table.pytest
    shared = {"whole": request.whole or table.whole, "revision": table.revision}
    declared = {COMMAND_NAME: {"command": list(command or [])}, TESTS_NAME: {"pytest": tests}}
    return [
        program_case(name, ProgramTable.model_validate(shared | fields), project)
        for name, fields in declared.items()
        if any(fields.values())
    ]


def _build_settings(request: Request, project: Project) -> BuildOptions:
    """Return the settings of the flags, and those that the project has for these builds."""
    builds = map(build_specs.split_label, build_specs.split_list(request.builds))
    labels, table = {label or build for label, build in builds}, project.table

    def labelled(entries: Sequence[str]) -> list[str]:
        # A variable or a package without a label is already a part of the project's cases.
        return [entry for entry in entries if split_label(entry)[0] in labels]

    return BuildOptions(
        [*labelled(table.env), *(request.variables or [])],
        [*labelled(table.packages), *(request.packages or [])],
        request.refs or [ref for ref in table.ref if split_label(ref)[0] in {None, *labels}],
        project.folder,
    )


def _test_target(target: str, project: Project) -> str:
    """Return a target of --pytest, which may be relative to the project or the current folder."""
    file, separator, test = target.partition("::")
    if (project.folder / file).exists():
        return target
    return f"{Path(file).resolve()}{separator}{test}"
