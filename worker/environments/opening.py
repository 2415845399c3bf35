"""Open an environment for every build of a run. A build that fails does not stop the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import Build
from torchtrend.projects.dependencies import Dependencies
from torchtrend.settings import Settings
from torchtrend.worker.environments.building import load_or_build
from torchtrend.worker.environments.existing import interpreter_of, missing_packages, open_existing
from torchtrend.worker.environments.layout import Layout
from torchtrend.worker.environments.locking import Target
from torchtrend.worker.environments.model import Environment, Opened, Progress
from torchtrend.worker.environments.notes import departures_from_pins, differences
from torchtrend.worker.environments.pythons import Pythons
from torchtrend.worker.environments.releases import find_release, indexes_of
from torchtrend.worker.environments.requirements import overriding, parse_packages
from torchtrend.worker.environments.routes import Routes, routes_for
from torchtrend.worker.environments.shared_locks import lock_together
from torchtrend.worker.environments.slots import Slot

_Source = str | Path  # a version or an interpreter; several builds may share one


@contextmanager
def open_environments(
    builds: Sequence[Build],
    settings: Settings,
    *,
    packages: Sequence[str] = (),
    projects: Mapping[str, Dependencies] | None = None,
    progress: Progress,
) -> Iterator[Opened]:
    """Yield the builds' environments, which are safe from eviction until the context ends.

    `packages` are PEP 508 texts. `projects` holds, by build name, what the user's project needs.
    """
    groups, opened = defaultdict(list), Opened()
    for build in builds:
        project = (projects or {}).get(build.name, Dependencies())
        groups[build.settings.packages, project].append(build)
    outcomes: dict[str, Environment | str] = {}
    package_sets: list[set[Requirement]] = []
    with ExitStack() as held:
        for (build_packages, project), group in groups.items():
            try:
                explicit = overriding(parse_packages(packages), parse_packages(build_packages))
                opener = _Opener(settings, explicit, project, progress, held, opened.notes)
            except TorchtrendError as error:
                outcomes |= {build.name: build.problem or str(error) for build in group}
            else:
                outcomes |= opener.open(group)
                package_sets.append(set(opener.packages))
        for build in builds:
            if isinstance(outcome := outcomes[build.name], Environment):
                opened.ready[build.name] = outcome
            else:
                opened.failed[build.name] = outcome
        requested = [package for group_set in package_sets for package in group_set]
        differing = {p.name for p in requested if any(p not in other for other in package_sets)}
        opened.notes += differences(opened.ready, requested, differing)
        yield opened


@dataclass
class _Opener:
    """Opens the environments of a group of builds that need the same packages."""

    settings: Settings
    explicit: Sequence[Requirement]  # unlike the project's, an existing interpreter must have these
    project: Dependencies
    progress: Progress
    held: ExitStack
    notes: list[str]
    names: dict[_Source, list[str]] = field(default_factory=lambda: defaultdict(list))
    outcomes: dict[str, Environment | str] = field(default_factory=dict)  # by build name

    def __post_init__(self) -> None:
        self.packages = overriding(parse_packages(self.project.required), self.explicit)

    def open(self, builds: Sequence[Build]) -> dict[str, Environment | str]:
        for build in builds:
            with self._failure_of([build.name]):
                if problem := build.problem or (build.version and self.project.problem):
                    raise TorchtrendError(problem)
                self.names[build.version or interpreter_of(build, self.settings)].append(build.name)

        targets = self._targets([source for source in self.names if isinstance(source, str)])
        self._open_locked(self._locks(targets))
        for python in (source for source in self.names if isinstance(source, Path)):
            with self._failure_of(self.names[python]):
                environment = open_existing(
                    python, self.explicit, self.settings, self._progress_of(python)
                )
                self._set_outcome(python, environment)
                if missing := missing_packages(environment, self.packages):
                    name = self.names[python][0]
                    self.notes.append(f"{name} is used as it is, without {', '.join(missing)}.")
        return self.outcomes

    @cached_property
    def _routes(self) -> Routes | None:
        return routes_for(self.project.sources, self.settings) if self.packages else None

    def _targets(self, versions: Sequence[str]) -> list[Target]:
        releases, targets = {}, []
        for version in versions:
            self._progress_of(version)("looking for the environment")
            with self._failure_of(self.names[version]):
                releases[version] = find_release(version, self.settings)
        pythons = Pythons(self.settings, self.progress)
        for version, release in releases.items():
            with self._failure_of(self.names[version]):
                python = pythons.choose(release, among=list(releases.values()))
                targets.append(Target(release, python, indexes_of(version, self.settings)))
        return targets

    def _locks(self, targets: Sequence[Target]) -> dict[Target, str]:
        # With no extra packages a lock does not depend on the run, so every run can reuse it.
        groups = [targets] if self.packages else [[target] for target in targets]
        locks = {}
        for group in groups:
            with self._failure_of(
                [name for target in group for name in self.names[target.version]]
            ):
                preferred = self.project.preferred
                group_locks, failures = lock_together(
                    group, self.packages, self.settings, self.progress, preferred, self._routes
                )
                locks.update(group_locks)
                for target, reason in failures.items():
                    self._set_outcome(target.version, reason)
        return locks

    def _open_locked(self, locks: dict[Target, str]) -> None:
        # All are held before any is built, or making room for one could evict the next.
        slots = {}
        for target, lock in locks.items():
            with self._failure_of(self.names[target.version]):
                slot = Slot(Layout(self.settings.envs), target.environment_name(lock))
                self.held.enter_context(slot.using(self._progress_of(target.version)))
                slot.mark_used()
                self.held.callback(slot.mark_used)
                slots[target] = slot
        for target, slot in slots.items():
            with self._failure_of(self.names[target.version]):
                progress = self._progress_of(target.version)
                lock = locks[target]
                environment = load_or_build(
                    slot, target, lock, self.packages, self._routes, self.settings, progress
                )
                self._set_outcome(target.version, environment)
                name, preferred = self.names[target.version][0], self.project.preferred
                self.notes += departures_from_pins(name, environment.lock, self.packages, preferred)

    def _set_outcome(self, source: _Source, outcome: Environment | str) -> None:
        self.outcomes.update(dict.fromkeys(self.names[source], outcome))

    def _progress_of(self, source: _Source) -> Progress:
        return lambda line: self.progress(f"{self.names[source][0]}: {line}")

    @contextmanager
    def _failure_of(self, names: Sequence[str]) -> Iterator[None]:
        """Record an error in the block as the outcome of the named builds, and go on."""
        try:
            yield
        except TorchtrendError as error:
            self.outcomes.update(dict.fromkeys(names, str(error)))
        except OSError as error:
            reason = (
                f"The environment cannot be kept in {self.settings.envs}: {error}. "
                "Check that folder's space and permissions, or set TORCHTREND_ENVS."
            )
            self.outcomes.update(dict.fromkeys(names, reason))
