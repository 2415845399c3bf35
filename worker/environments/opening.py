"""Open an environment for every build of a run. A build that fails does not stop the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import Build
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.installed import Package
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

    def open(self, builds: Sequence[Build]) -> None:
        project, versions, pythons = self.stored.project, dict[str, str](), dict[str, Path]()
        for build in builds:
            with self._failure_of(build.name):
                if problem := build.problem or (build.version and project.problem):
                    raise TorchtrendError(problem)
                if build.version:
                    versions[build.name] = build.version
                else:
                    pythons[build.name] = interpreter_of(build, self.stored.store.settings)
        own = project.installed and project.installed.python
        current = [name for name, python in pythons.items() if python == own]
        self.opened.notes += notes.origin(project) if versions or current else []

        # What `current` lacks comes from an environment with the release of its torch.
        donor = self._release_that_supplies() if current else None
        wanted = {version: name for name, version in reversed(versions.items())}
        stored = self._open_releases(({donor: current[0]} if donor else {}) | wanted, versions)
        inspected: dict[Path, Environment] = {}
        for name, python in pythons.items():
            with self._failure_of(name):
                if python not in inspected:
                    store, needed = self.stored.store.named(name), self.explicit
                    inspected[python] = open_existing(
                        store, python, () if python == own else needed
                    )
                if python == own:
                    self._keep_current(name, inspected[python], stored[donor] if donor else None)
                else:
                    self._keep_existing(name, inspected[python])

    def _release_that_supplies(self) -> str | None:
        installed = self.stored.project.installed
        if installed and moving.unmet(self.explicit, installed):
            return Version(installed.packages["torch"].version).base_version
        return None

    def _open_releases(
        self, wanted: Mapping[str, str], versions: Mapping[str, str]
    ) -> dict[str, Stored | str]:
        """Open the builds again and again, until no package is left that fails to load in one."""
        while True:
            stored = self.stored.open(wanted)
            assemblies = self._assemble_all({name: stored[v] for name, v in versions.items()})
            if not self._rules_out({versions[name]: each for name, each in assemblies.items()}):
                break
        for name, assembly in assemblies.items():
            self._keep(name, assembly)
        return stored

    def _assemble_all(self, stored: Mapping[str, Stored | str]) -> dict[str, Assembly]:
        assemblies, unbuilt = {}, {}
        for name, outcome in stored.items():
            with self._failure_of(name):
                if isinstance(outcome, str):
                    raise TorchtrendError(outcome)
                try:
                    assemblies[name] = self._assemble(name, outcome)
                except BackendError as error:
                    unbuilt[name] = outcome, error
                    raise
        if not assemblies and not self.stored.project.installed:  # its extension may be optional
            for name, (outcome, reason) in unbuilt.items():
                with self._failure_of(name):
                    assemblies[name] = self._assemble(name, outcome, builds_project=False)
                    assemblies[name].notes.append(f"The project ran unbuilt. {reason}")
        return assemblies

    def _assemble(self, name: str, stored: Stored, builds_project: bool = True) -> Assembly:
        target, environment = stored.target, stored.environment
        if installed := target.project.installed:
            tied = target.tied.keys() & installed.packages.keys()
            followers = (tied & pins(environment.lock).keys()) - target.unsuited
            lacking = {package: no_wheel(package, target) for package in sorted(tied - followers)}
            assembler = self.assemblers[name]
            return assembler.with_other_torch(environment, self.explicit, followers, lacking)
        assembly = Assembly(environment, {})
        if name in self.assemblers:
            assembly = self.assemblers[name].from_files(environment, builds_project)
        return replace(assembly, notes=notes.departures_from_pins(name, environment.lock, target))

    def _rules_out(self, assemblies: Mapping[str, Assembly]) -> bool:
        """Rule out the releases that were compiled for another torch. Return True if any was."""
        installed, misfits = self.stored.project.installed, dict[str, dict[str, Package]]()
        for version, assembly in assemblies.items():
            if not (installed and moving.has_torch(installed, version)):
                store, packages = self.stored.store.named(version), assembly.packages.values()
                found = unloadable(store, assembly.environment, packages, installed)
                misfits[version] = {package.name: package for package in found}
        # What only another package has brought, and no build can load, no program here has used.
        requested = {package.name for package in self.stored.packages}
        unused = {
            name
            for found in misfits.values()
            for name in found.keys() - requested
            if not installed and all(name in each for each in misfits.values())
            if not self.stored.is_following(name)
        }
        self.opened.notes += [f"{name} was compiled for none of these builds." for name in unused]
        ruled_out = [
            self.stored.rule_out(version, package, on_index=name not in assemblies[version].direct)
            for version, found in misfits.items()
            for name, package in found.items()
            if name not in unused
        ]
        return any(ruled_out)

    def _keep_current(self, name: str, own: Environment, donor: Stored | str | None) -> None:
        if isinstance(donor, str):
            raise TorchtrendError(f"No package can be added to the installed torch. {donor}")
        additions = donor.environment if donor else None
        self._keep(name, self.assemblers[name].with_own_torch(own, additions, self.explicit))

    def _keep_existing(self, name: str, environment: Environment) -> None:
        self.opened.ready[name] = environment
        if missing := ", ".join(missing_packages(environment, self.stored.packages)):
            self.opened.notes.append(f"{name} is used as it is, without {missing}.")

    def _keep(self, name: str, assembly: Assembly) -> None:
        origin = self.stored.project.origin
        self.opened.ready[name] = replace(assembly.environment, packages_from=origin)
        self.opened.failed.pop(name, None)  # of an earlier attempt
        self.opened.notes += assembly.notes

    @contextmanager
    def _failure_of(self, name: str) -> Iterator[None]:
        """Record an error in the block as the outcome of the build, and go on."""
        try:
            yield
        except (TorchtrendError, OSError) as error:
            self.opened.failed[name] = reason_of(error, self.stored.store)
