"""Open an environment for every build of a run. A build that fails does not stop the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import Build
from torchtrend.projects.dependencies import Dependencies
from torchtrend.settings import Settings
from torchtrend.worker.environments.building import load_or_build
from torchtrend.worker.environments.disk import Progress, Store
from torchtrend.worker.environments.interpreters import (
    Environment,
    interpreter_of,
    missing_packages,
    open_existing,
)
from torchtrend.worker.environments.locking import lock_together
from torchtrend.worker.environments.notes import departures_from_pins, differences
from torchtrend.worker.environments.pythons import Pythons
from torchtrend.worker.environments.requirements import overriding, parse_packages
from torchtrend.worker.environments.routes import routes_for
from torchtrend.worker.environments.slots import Slot
from torchtrend.worker.environments.targets import Target, find_release, indexes_of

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
    progress: Progress,
) -> Iterator[OpenEnvironments]:
    """Yield the builds' environments, which are safe from eviction until the context ends.

    `packages` are PEP 508 texts. `projects` holds, by build name, what the user's project needs.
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
                _Opener(store, needed, project, held, opened).open(group, explicit)
                package_sets.append(set(needed))
        names = [build.name for build in builds]
        ready = {name: opened.ready[name] for name in names if name in opened.ready}
        failed = {name: opened.failed[name] for name in names if name in opened.failed}
        requested = [package for group_set in package_sets for package in group_set]
        differing = {p.name for p in requested if any(p not in other for other in package_sets)}
        yield OpenEnvironments(
            ready, failed, opened.notes + differences(ready, requested, differing)
        )


@dataclass
class _Opener:
    """Opens the environments of a group of builds that need the same packages."""

    store: Store
    packages: Sequence[Requirement]
    project: Dependencies
    held: ExitStack
    opened: OpenEnvironments
    names: dict[_Source, list[str]] = field(default_factory=lambda: defaultdict(list))

    def open(self, builds: Sequence[Build], explicit: Sequence[Requirement]) -> None:
        """Open the builds. An existing interpreter need have only the `explicit` packages."""
        for build in builds:
            with self._failure_of([build.name]):
                if problem := build.problem or (build.version and self.project.problem):
                    raise TorchtrendError(problem)
                source = build.version or interpreter_of(build, self.store.settings)
                self.names[source].append(build.name)

        targets = self._targets([source for source in self.names if isinstance(source, str)])
        self._open_locked(self._locks(targets))
        for python, names in self.names.items():
            if isinstance(python, Path):
                with self._failure_of(names):
                    environment = open_existing(self._store_of(python), python, explicit)
                    self.opened.ready |= dict.fromkeys(names, environment)
                    if missing := ", ".join(missing_packages(environment, self.packages)):
                        self.opened.notes.append(f"{names[0]} is used as it is, without {missing}.")

    def _targets(self, versions: Sequence[str]) -> list[Target]:
        releases, targets = {}, []
        for version in versions:
            self._store_of(version).progress("looking for the environment")
            with self._failure_of(self.names[version]):
                releases[version] = find_release(self.store, version)
        settings, pythons = self.store.settings, Pythons(self.store)
        for version, release in releases.items():
            with self._failure_of(self.names[version]):
                python = pythons.choose(release, among=list(releases.values()))
                routes = routes_for(self.project.sources, settings) if self.packages else None
                indexes, preferred = indexes_of(version, settings), self.project.preferred
                targets.append(Target(release, python, indexes, self.packages, preferred, routes))
        return targets

    def _locks(self, targets: Sequence[Target]) -> dict[Target, str]:
        # With no extra packages a lock does not depend on the run, so every run can reuse it.
        groups = [targets] if self.packages and targets else [[target] for target in targets]
        locks = {}
        for group in groups:
            names = [name for target in group for name in self.names[target.version]]
            with self._failure_of(names):
                group_locks, failures = lock_together(self.store, group)
                locks.update(group_locks)
                for target, reason in failures.items():
                    self.opened.failed |= dict.fromkeys(self.names[target.version], reason)
        return locks

    def _open_locked(self, locks: dict[Target, str]) -> None:
        # All are held before any is built, or making room for one could evict the next.
        slots = {}
        for target, lock in locks.items():
            with self._failure_of(self.names[target.version]):
                slot = Slot(self._store_of(target.version), target.environment_name(lock))
                self.held.enter_context(slot.using())
                slot.mark_used()
                self.held.callback(slot.mark_used)
                slots[target] = slot
        for target, slot in slots.items():
            with self._failure_of(names := self.names[target.version]):
                environment = load_or_build(slot, target, locks[target])
                self.opened.ready |= dict.fromkeys(names, environment)
                self.opened.notes += departures_from_pins(names[0], environment.lock, target)

    def _store_of(self, source: _Source) -> Store:
        """Return the store, with the build's name before each line of progress."""
        name = self.names[source][0]
        return replace(self.store, progress=lambda line: self.store.progress(f"{name}: {line}"))

    @contextmanager
    def _failure_of(self, names: Sequence[str]) -> Iterator[None]:
        """Record an error in the block as the outcome of the named builds, and go on."""
        try:
            yield
        except TorchtrendError as error:
            self.opened.failed |= dict.fromkeys(names, str(error))
        except OSError as error:
            reason = (
                f"The environment cannot be kept in {self.store.settings.envs}: {error}. "
                "Check that folder's space and permissions, or set TORCHTREND_ENVS."
            )
            self.opened.failed |= dict.fromkeys(names, reason)
