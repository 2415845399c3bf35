"""Which packages a job's project has in each build: an installed environment's, or its files'."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from torchtrend.errors import UsageError
from torchtrend.model.builds import Build, BuildSettings
from torchtrend.model.cases import Case
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.dependency_files import read_dependencies
from torchtrend.projects.homes import packages_home
from torchtrend.projects.installed import (
    Installed,
    chosen_installed,
    find_installed,
    is_environment,
)
from torchtrend.projects.locks import ALWAYS_READ
from torchtrend.projects.metadata import Metadata
from torchtrend.projects.pins.formats import lists_dependencies
from torchtrend.projects.project import read_project
from torchtrend.projects.requirement_files import named_requirement
from torchtrend.worker.environments import open_environments
from torchtrend.worker.environments.assembling import Assembler
from torchtrend.worker.environments.backends import Backends
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.sides import Requirements, Side


@dataclass
class PackageReader:
    store: Store
    builds: Sequence[Build]
    case: Case
    held: ExitStack

    def assemblers(
        self, sides: Mapping[str, Side], requirements: Requirements, scratch: Path
    ) -> dict[str, Assembler]:
        """Return, for each build of a project, what it needs and the means to put that together."""
        if not self.case.project:
            return {}
        installed = self._installed(Path(self.case.project), list(sides.values()))
        network = bool(self.case.program and self.case.program.network)
        assemblers, by_commit = {}, dict[str | None, Dependencies]()
        for build in self.builds:
            side, store = sides[build.name], self.store.named(build.name)
            backends = Backends(store, side.variables, network, lambda: self._python_with_torch)
            if (commit := build.settings.commit) not in by_commit:
                by_commit[commit] = self._read(side, backends, installed, requirements)
            typed = map(named_requirement, build.settings.packages)
            project = by_commit[commit].from_index([r.name for r in typed if r.specifier])
            backends = replace(backends, sources=project.sources)
            assemblers[build.name] = Assembler(backends, project, build.name, scratch)
        return assemblers

    def _installed(self, folder: Path, sides: Sequence[Side]) -> Installed | None:
        named = Path(self.case.packages_from) if self.case.packages_from else None
        changed = (name for side in sides if side.checkout for name in side.checkout.changed)
        is_current = named and any(build.interpreter == str(named) for build in self.builds)
        # The environment has the packages of the working tree, and not those of another commit.
        follows_branch = any(build.commit for build in self.builds)
        if follows_branch or (not is_current and any(map(lists_dependencies, changed))):
            return None
        if named:
            return chosen_installed(named) if is_environment(named) else None
        lists_packages = any(side.project and side.project.table.lists_packages for side in sides)
        return None if lists_packages else find_installed(folder, active=False)

    def _read(
        self,
        side: Side,
        backends: Backends,
        installed: Installed | None,
        requirements: Requirements,
    ) -> Dependencies:
        assert side.project and self.case.project
        project, top = side.project, Path(self.case.project)
        named = Path(self.case.packages_from or "")
        if named.is_file() and not is_environment(named) and named.name not in ALWAYS_READ:
            project = project.with_packages_of(named, top)
        # An existing interpreter is used as it is, so nothing need be fetched or run for it.
        installs = any(build.version for build in self.builds)
        backend = backends.metadata if installs else lambda direct, sources: Metadata()
        read = partial(read_dependencies, backend=backend, for_tests=requirements.test_packages)
        if installed:
            return replace(read(project, installed=installed), origin=installed.shown_from(top))
        levels = len(top.parts) - len(packages_home(top).parts)
        if not levels or project.table.lists_packages:
            return read(project)
        try:
            return read(read_project(project.folder.parents[levels - 1])).seen_from_below(levels)
        except UsageError as error:
            return Dependencies(problem=str(error))

    @cached_property
    def _python_with_torch(self) -> Path | None:
        """The Python of the first build that can be had, with nothing of the project's."""
        for build in self.builds:
            plain, store = replace(build, settings=BuildSettings()), self.store
            opening = open_environments([plain], store.settings, progress=store.progress)
            if ready := self.held.enter_context(opening).ready:
                return ready[build.name].python
        return None
