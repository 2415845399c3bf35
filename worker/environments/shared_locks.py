"""Lock the builds of a run together, so that their extra packages are of the same versions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.dependencies import TIED_TO_TORCH
from torchtrend.settings import Settings
from torchtrend.worker.environments.installer import UvError
from torchtrend.worker.environments.layout import Layout, digest, read_record, write_record
from torchtrend.worker.environments.locking import Target, resolve_lock, routes_with_torch
from torchtrend.worker.environments.model import Progress
from torchtrend.worker.environments.requirements import brought_by, pins
from torchtrend.worker.environments.routes import Routes
from torchtrend.worker.environments.slots import Slot

Resolver = Callable[[Target, Mapping[str, str]], str]


def lock_together(
    targets: Sequence[Target],
    packages: Sequence[Requirement],
    settings: Settings,
    progress: Progress,
    preferred: Sequence[str] = (),
    routes: Routes | None = None,
) -> tuple[dict[Target, str], dict[Target, str]]:
    """Return the targets' locks, and for each target without one the reason."""
    layout = Layout(settings.envs)
    request = [*sorted(target.key for target in targets), *packages, *preferred]
    path = layout.records / f"locks-{digest(*request, routes.key) if routes else digest(*request)}"
    saved = read_record(path, dict[str, str]) or {}
    built = {
        target: lock
        for target in targets
        if (lock := saved.get(target.key)) and Slot(layout, target.environment_name(lock)).load()
    }
    if len(built) == len(targets):
        return built, {}

    @cache
    def routes_of(target: Target) -> Routes | None:
        return routes and routes_with_torch(target, routes, settings, progress)

    def resolve(target: Target, constraints: Mapping[str, str]) -> str:
        return resolve_lock(
            target, packages, constraints, settings, progress, preferred, routes_of(target)
        )

    locks, failures = {}, {}
    for target in targets:
        try:
            locks[target] = resolve(target, {})
        except UvError as error:
            # A long list is left out, since uv's message names the packages that conflict.
            named = map(str, packages) if len(packages) <= 5 else ["with the other packages"]
            wanted = ", ".join([f"torch {target.version}", *named])
            failures[target] = f"{wanted} cannot be resolved: {error}"
    if built and locks.keys() <= built.keys():  # nothing new was resolved, as when offline
        return built, {target: reason for target, reason in failures.items() if target not in built}

    locks = _align_versions(locks, packages, resolve)
    write_record(path, dict[str, str], {target.key: lock for target, lock in locks.items()})
    return locks, failures


def _align_versions(
    locks: dict[Target, str], packages: Sequence[Requirement], resolve: Resolver
) -> dict[Target, str]:
    """Pin each package, the requested ones first, to a version that every build accepts."""
    requested = {package.name for package in packages}
    shared: dict[str, str] = {}
    settled = set(TIED_TO_TORCH)
    while names := {n for lock in locks.values() for n in brought_by(packages, lock)} - settled:
        name = min(names, key=lambda name: (name not in requested, name))
        settled.add(name)
        versions = {pins(lock).get(name) for lock in locks.values()}
        # Each build took the newest that it could, so the oldest is likeliest to suit the rest.
        for version in sorted(filter(None, versions), key=Version):
            trial = {**shared, name: version}
            try:
                locks = {
                    target: lock if _satisfies(lock, trial) else resolve(target, trial)
                    for target, lock in locks.items()
                }
            except UvError:
                continue
            shared = trial
            break
    return locks


def _satisfies(lock: str, constraints: Mapping[str, str]) -> bool:
    return all(constraints.get(name, version) == version for name, version in pins(lock).items())
