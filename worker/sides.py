"""What each build of a job has beside its torch: its copy of the project, and its variables."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.projects import build_settings, refs
from torchtrend.projects.dependencies import Dependencies, dependencies
from torchtrend.projects.project import Project, read_project
from torchtrend.worker.environments import Environment
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.probe.program.startup import PROJECT_VARIABLE
from torchtrend.worker.processes import dropped


@dataclass(frozen=True)
class Side:
    variables: dict[str, str]  # that the user has set for it
    project: Project | None = None  # at its ref, if it has one
    checkout: refs.Checkout | None = None
    dependencies: Dependencies = Dependencies()  # noqa: RUF009
    unset: tuple[str, ...] = ()  # variables that were to be passed on, and have no value here


def prepare(builds: Sequence[Build], case: Case, scratch: Path) -> dict[str, Side]:
    """`case` is any of the job's, which share their project and their program."""
    sides, at_commit = {}, dict[str | None, Side]()
    home = read_project(Path(case.project)) if case.project else None
    shared = build_settings.unlabelled(home.table.env) if home else []
    shared += case.program.variables if case.program else ()
    for build in builds:
        asked = [*shared, *build.settings.variables]
        variables = build_settings.values(asked)
        unset = tuple(name for name in asked if "=" not in name and name not in variables)
        if (commit := build.settings.commit) not in at_commit:
            at_commit[commit] = _at(home, commit, case, scratch) if home else Side({})
        sides[build.name] = replace(at_commit[commit], variables=variables, unset=unset)
    return sides


def _at(home: Project, commit: str | None, case: Case, scratch: Path) -> Side:
    checkout = refs.check_out(home.folder, commit, scratch / commit) if commit else None
    project = replace(read_project(checkout.folder), table=home.table) if checkout else home
    needs = dependencies(project, for_tests=bool(case.program and case.program.tests))
    return Side({}, project, checkout, needs)


def for_probes(environment: Environment, side: Side, staged: Path) -> Environment:
    paths = import_variables(side, side.project.folder, staged) if side.project else {}
    return replace(environment, variables=environment.variables | side.variables | paths)


def import_variables(side: Side, top: Path, *first: Path) -> dict[str, str]:
    """These make the project importable from a copy of it at `top`."""
    sources = [top / name for name in side.project.source_folders] if side.project else []
    folders = [*map(str, [*first, *sources]), *filter(None, [side.variables.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(folders), PROJECT_VARIABLE: str(top)}


def warnings(bench: Bench, sides: dict[str, Side]) -> Iterator[str]:
    lost = {
        name
        for build in bench.environments
        for name in dropped(bench.variables_of(0, build, cold=False))
        if name not in sides[build].variables
    }
    if names := sorted(lost):
        yield (
            f"Set here, but not passed on, though speed may depend on it: {', '.join(names)}. "
            f"To measure with it, give --env {names[0]}, or `env` in [tool.torchtrend]."
        )
    if unset := sorted({name for side in sides.values() for name in side.unset}):
        yield f"To be passed on, but not set here: {', '.join(unset)}."
    if bench.threads > len(bench.machine.cores):
        yield f"{bench.threads} threads had to share {len(bench.machine.cores)} cores."
