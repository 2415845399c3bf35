"""What each build of a job has beside its torch: its copy of the project, and its variables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchtrend.model.builds import Build
from torchtrend.projects import build_settings, refs
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.project import Project, read_project
from torchtrend.worker.probe.variables import PROJECT_VARIABLE


@dataclass(frozen=True)
class Requirements:
    """What the cases of a job need in every build."""

    sandbox: bool = False
    variables: tuple[str, ...] = ()
    test_packages: bool = False


@dataclass(frozen=True)
class Side:
    variables: dict[str, str]  # that the user has set for the build
    project: Project | None = None  # at the build's ref, if it has one
    checkout: refs.Checkout | None = None
    dependencies: Dependencies = field(default_factory=Dependencies)
    unset: tuple[str, ...] = ()  # variables that were to be passed on, and have no value here

    def import_variables(self, root: Path, *first: Path) -> dict[str, str]:
        """Return the variables that make the project importable from a copy of it at `root`."""
        sources = [root / name for name in self.project.source_folders] if self.project else []
        folders = [*map(str, [*first, *sources]), *filter(None, [self.variables.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(folders), PROJECT_VARIABLE: str(root)}


def prepare_sides(
    builds: Sequence[Build], project_folder: str | None, requirements: Requirements, scratch: Path
) -> dict[str, Side]:
    """Return each build's side. Its dependencies are still to be read."""
    sides, by_commit = {}, dict[str | None, Side]()
    project = read_project(Path(project_folder)) if project_folder else None
    shared = build_settings.unlabelled(project.table.env) if project else []
    for build in builds:
        requested = [*shared, *requirements.variables, *build.settings.variables]
        variables = build_settings.values(requested)
        unset = tuple(name for name in requested if "=" not in name and name not in variables)
        if (commit := build.settings.commit) not in by_commit and project:
            by_commit[commit] = _check_out(project, commit, scratch)
        side = by_commit.get(commit, Side({}))
        sides[build.name] = replace(side, variables=variables, unset=unset)
    return sides


def _check_out(project: Project, commit: str | None, scratch: Path) -> Side:
    checkout = refs.check_out(project.folder, commit, scratch / commit) if commit else None
    project = replace(read_project(checkout.folder), table=project.table) if checkout else project
    return Side({}, project, checkout)
