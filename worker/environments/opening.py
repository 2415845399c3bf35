"""Open an environment for every build of a run. A build that fails does not stop the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import Build
from torchtrend.projects.dependencies import Dependencies
from torchtrend.settings import Settings
from torchtrend.worker.environments import moving, notes
from torchtrend.worker.environments.assembling import Assembler, Assembly
from torchtrend.worker.environments.backends import BackendError
from torchtrend.worker.environments.disk import Progress, Store
from torchtrend.worker.environments.fitting import no_wheel
from torchtrend.worker.environments.interpreters import (
    Environment,
    interpreter_of,
    missing_packages,
    open_existing,
)
from torchtrend.worker.environments.linkage import unloadable
from torchtrend.worker.environments.requirements import overriding, parse_packages, pins
from torchtrend.worker.environments.stored import Stored, StoredEnvironments, reason_of

_Source = str | Path  # a version or an interpreter; several builds may share one


@dataclass
class OpenEnvironments:
    """A run's environments by build name, and for the other builds the reason that they failed."""

    ready: dict[str, Environment]
    failed: dict[str, str]
    notes: list[str]  # sentences for the report


@contextmanager
def open_environments(
    builds: Sequence[Build],
    settings: Settings,
    *,
    packages: Sequence[str] = (),
    projects: Mapping[str, Dependencies] | None = None,
    assemblers: Mapping[str, Assembler] | None = None,
    progress: Progress,
) -> Iterator[OpenEnvironments]:
    """Yield the builds' environments, which are safe from eviction until the context ends.

    `packages` are PEP 508 texts. By build name, `projects` holds what the user's project needs,
    and `assemblers` what adds the parts of that which are on no index.
    """
    groups = defaultdict(list)
    for build in builds:
        project = (projects or {}).get(build.name, Dependencies())
        groups[build.settings.packages, project].append(build)
    store, opened = Store(settings, progress), OpenEnvironments({}, {}, [])
    package_sets = []
    with ExitStack() as held:
        for (build_packages, project), group in groups.items():
            try:
                explicit = overriding(parse_packages(packages), parse_packages(build_packages))
                needed = overriding(parse_packages(project.required), explicit)
            except TorchtrendError as error:
                opened.failed |= {build.name: build.problem or str(error) for build in group}
            else:
                stored = StoredEnvironments(store, needed, project, held)
                _Opener(stored, explicit, assemblers or {}, opened).open(group)
                package_sets.append(set() if project.installed else set(needed))
        names = [build.name for build in builds]
        ready = {name: opened.ready[name] for name in names if name in opened.ready}
        failed = {name: opened.failed[name] for name in names if name in opened.failed}
        requested = [package for group_set in package_sets for package in group_set]
        differing = {p.name for p in requested if any(p not in other for other in package_sets)}
        sentences = [*dict.fromkeys(opened.notes), *notes.differences(ready, requested, differing)]
        yield OpenEnvironments(ready, failed, sentences)


@dataclass
class _Opener:
    """Opens the environments of a group of builds that need the same packages."""

    stored: StoredEnvironments
    explicit: Sequence[Requirement]  # the packages that even an existing interpreter must have
    assemblers: Mapping[str, Assembler]
    opened: OpenEnvironments
    names: dict[_Source, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def _project(self) -> Dependencies:
        return self.stored.project

    def open(self, builds: Sequence[Build]) -> None:
        project = self._project
        for build in builds:
            with self._failure_of([build.name]):
                if problem := build.problem or (build.version and project.problem):
                    raise TorchtrendError(problem)
                source = build.version or interpreter_of(build, self.stored.store.settings)
                self.names[source].append(build.name)
        own = project.installed.python if project.installed else None
        if any(isinstance(source, str) or source == own for source in self.names):
            self.opened.notes += notes.origin(project)

        versions = {source: n[0] for source, n in self.names.items() if isinstance(source, str)}
        added = self._version_to_add_from() if own in self.names else None
        wanted = ({added: self.names[own][0]} if own and added else {}) | versions
        while True:
            stored = self.stored.open(wanted)
            assemblies = self._assemble_all({version: stored[version] for version in versions})
            if not [v for v, assembly in assemblies.items() if self._rules_out(v, assembly)]:
                break
        for version, assembly in assemblies.items():
            self._keep(version, assembly)
        for python in (source for source in self.names if isinstance(source, Path)):
            with self._failure_of(self.names[python]):
                if python == own:
                    self._open_own(python, stored[added] if added else None)
                else:
                    self._open_existing(python)

    def _version_to_add_from(self) -> str | None:
        """Return the installed torch's release, if its environment must supply a package."""
        installed = self._project.installed
        if installed and moving.unmet(self.explicit, installed):
            return Version(installed.packages["torch"].version).base_version
        return None

    def _assemble_all(self, stored: Mapping[str, Stored | str]) -> dict[str, Assembly]:
        assemblies, errors = {}, {}
        for version, outcome in stored.items():
            with self._failure_of(self.names[version]):
                if isinstance(outcome, str):
                    raise TorchtrendError(outcome)
                try:
                    assemblies[version] = self._assemble(version, outcome)
                except BackendError as error:
                    errors[version] = outcome, error
                    raise
        if not assemblies and not self._project.installed:  # the extension may be optional
            for version, (outcome, reason) in errors.items():
                with self._failure_of(self.names[version]):
                    assemblies[version] = self._assemble(version, outcome, builds_project=False)
                    assemblies[version].notes.append(f"The project was used unbuilt. {reason}")
        return assemblies

    def _assemble(self, version: str, stored: Stored, builds_project: bool = True) -> Assembly:
        name, target, environment = self.names[version][0], stored.target, stored.environment
        if not self._project.installed:
            sentences = notes.departures_from_pins(name, environment.lock, target)
            if name not in self.assemblers:
                return Assembly(environment, {}, notes=sentences)
            assembly = self._assembler(version).from_files(environment, builds_project)
            return replace(assembly, notes=sentences)
        tied = target.tied.keys() & self._project.installed.packages.keys()
        followers = (tied & pins(environment.lock).keys()) - target.unsuited
        lacking = {package: no_wheel(package, target) for package in sorted(tied - followers)}
        return self._assembler(version).with_other_torch(
            environment, self.explicit, followers, lacking
        )

    def _rules_out(self, version: str, assembly: Assembly) -> bool:
        """Rule out the releases that were compiled for another torch. Return True if any was."""
        installed = self._project.installed
        if installed and moving.has_torch(installed, version):
            return False
        store, packages = self._store_of(version), assembly.packages.values()
        ruled_out = [
            self.stored.rule_out(version, package, on_index=package.name not in assembly.direct)
            for package in unloadable(store, assembly.environment, packages)
        ]
        return any(ruled_out)

    def _open_own(self, python: Path, stored: Stored | str | None) -> None:
        if isinstance(stored, str):
            raise TorchtrendError(f"Packages cannot be added to the installed torch. {stored}")
        own = open_existing(self._store_of(python), python, ())
        additions = stored.environment if stored else None
        self._keep(python, self._assembler(python).with_own_torch(own, additions, self.explicit))

    def _open_existing(self, python: Path) -> None:
        names = self.names[python]
        environment = open_existing(self._store_of(python), python, self.explicit)
        self.opened.ready |= dict.fromkeys(names, environment)
        if missing := ", ".join(missing_packages(environment, self.stored.packages)):
            self.opened.notes.append(f"{names[0]} is used as it is, without {missing}.")

    def _keep(self, source: _Source, assembly: Assembly) -> None:
        environment = replace(assembly.environment, packages_from=self._project.origin)
        for name in self.names[source]:
            self.opened.ready[name] = environment
            self.opened.failed.pop(name, None)  # of an earlier attempt
        self.opened.notes += assembly.notes

    def _assembler(self, source: _Source) -> Assembler:
        return self.assemblers[self.names[source][0]]

    def _store_of(self, source: _Source) -> Store:
        return self.stored.store.named(self.names[source][0])

    @contextmanager
    def _failure_of(self, names: Sequence[str]) -> Iterator[None]:
        """Record an error in the block as the outcome of the named builds, and go on."""
        try:
            yield
        except (TorchtrendError, OSError) as error:
            self.opened.failed |= dict.fromkeys(names, reason_of(error, self.stored.store))
