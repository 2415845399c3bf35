"""Find or build the stored environments of some torch versions that need the same packages."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.installed import Package
from torchtrend.projects.torch_packages import TIED_TO_TORCH, replaces_cuda_library
from torchtrend.releases.index import Release
from torchtrend.worker.environments import moving
from torchtrend.worker.environments.building import load_or_build
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.locking import lock_together
from torchtrend.worker.environments.pythons import Python, Pythons, python_of
from torchtrend.worker.environments.requirements import overriding
from torchtrend.worker.environments.routes import routes_for
from torchtrend.worker.environments.slots import Slot
from torchtrend.worker.environments.targets import Target, find_release, indexes_of


@dataclass(frozen=True)
class Stored:
    target: Target
    environment: Environment


class StoredEnvironments:
    """Beside an installed environment, these hold only torch and the packages that may move."""

    def __init__(
        self, store: Store, packages: Sequence[Requirement], project: Dependencies, held: ExitStack
    ) -> None:
        self.store, self.packages, self.project, self.held = store, packages, project, held
        self._pythons = Pythons(store)
        self._tied: dict[str, dict[str, str]] = defaultdict(dict)  # as in `Target`, by version
        self._unsuited: dict[str, set[str]] = defaultdict(set)  # as in `Target`, by version
        self._names: Mapping[str, str] = {}
        self._outcomes: dict[str, Stored | str] = {}

    def open(self, names: Mapping[str, str]) -> dict[str, Stored | str]:
        """Return each version's environment, or why it has none. `names` are for the progress."""
        self._names, self._outcomes = names, {}
        self._open_locked(self._locks(self._targets()))
        return self._outcomes

    def rule_out(self, version: str, package: Package, *, on_index: bool) -> bool:
        """Keep a release that does not load out of that torch's next environment, if any can."""
        if package.name in self._unsuited[version]:
            return False
        tied, installed = self._tied[version], self.project.installed
        if package.name not in tied and installed and package.name in installed.packages:
            its_torch = Version(installed.packages["torch"].version)
            tied[package.name] = moving.range_to_follow(package.version, its_torch, version)
        clause = f"!={package.version}"
        if not on_index or clause in tied.get(package.name, "").split(","):
            self._unsuited[version].add(package.name)
        tied[package.name] = f"{tied.get(package.name, '')},{clause}".lstrip(",")
        return True

    def is_following(self, package: str) -> bool:
        """True if a release of the package has been ruled out for some torch."""
        return any(package in tied for tied in self._tied.values())

    def _targets(self) -> list[Target]:
        releases, targets = {}, []
        for version, name in self._names.items():
            self.store.named(name).progress("looking for the environment")
            with self._failure_of([version]):
                releases[version] = find_release(self.store, version)
        for version, release in releases.items():
            with self._failure_of([version]):
                targets.append(self._target(release, self._python(release, [*releases.values()])))
        return targets

    def _python(self, release: Release, among: Sequence[Release]) -> Python:
        if installed := self.project.installed:
            return python_of(installed, release)
        return self._pythons.choose(release, among, self.project.pythons)

    def _target(self, release: Release, python: Python) -> Target:
        version, project, settings = release.version, self.project, self.store.settings
        packages, tied = self.packages, self._tied[version]
        if installed := project.installed:
            tied = self._tied[version] = moving.followers(installed, version) | tied
            following = [Requirement(name) for name in tied if name in installed.packages]
            typed = [p for p in packages if p.name in tied or replaces_cuda_library(p)]
            packages = overriding(following, [*moving.unmet(packages, installed), *typed])
        # The project's indexes never supply these, and may ask for a login that is not here.
        asks_indexes = any(not (installed and p.name in TIED_TO_TORCH) for p in packages)
        return Target(
            release,
            python,
            indexes_of(version, settings),
            packages,
            project,
            routes=routes_for(project.sources, settings) if asks_indexes else None,
            ranges=project.ranges,
            tied=dict(tied),
            unsuited=frozenset(self._unsuited[version]),
        )

    def _locks(self, targets: Sequence[Target]) -> dict[Target, str]:
        # With no extra packages a lock does not depend on the run, so every run can reuse it.
        groups = [[target] for target in targets if not target.packages]
        groups += filter(None, [[target for target in targets if target.packages]])
        locks = {}
        for group in groups:
            with self._failure_of([target.version for target in group]):
                group_locks, failures = lock_together(self.store, group)
                locks.update(group_locks)
                self._outcomes |= {target.version: reason for target, reason in failures.items()}
        return locks

    def _open_locked(self, locks: dict[Target, str]) -> None:
        # All are held before any is built, or making room for one could evict the next.
        slots = {}
        for target, lock in locks.items():
            with self._failure_of([target.version]):
                store = self.store.named(self._names[target.version])
                slot = Slot(store, target.environment_name(lock))
                self.held.enter_context(slot.using())
                slot.mark_used()
                self.held.callback(slot.mark_used)
                slots[target] = slot
        for target, slot in slots.items():
            with self._failure_of([target.version]):
                environment = load_or_build(slot, target, locks[target])
                self._outcomes[target.version] = Stored(target, environment)

    @contextmanager
    def _failure_of(self, versions: Sequence[str]) -> Iterator[None]:
        """Record an error in the block as the outcome of those versions, and go on."""
        try:
            yield
        except (TorchtrendError, OSError) as error:
            self._outcomes |= dict.fromkeys(versions, reason_of(error, self.store))


def reason_of(error: TorchtrendError | OSError, store: Store) -> str:
    if isinstance(error, TorchtrendError):
        return str(error)
    return (
        f"The environment cannot be kept in {store.settings.envs}: {error}. "
        "Check that folder's space and permissions, or set TORCHTREND_ENVS."
    )
