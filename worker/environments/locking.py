"""Resolve builds and their extra packages into locks, with the same versions for all builds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.dependencies import IN_EVERY_ENVIRONMENT, TIED_TO_TORCH
from torchtrend.releases.candidates import wheel_version
from torchtrend.worker.environments import routed_uv
from torchtrend.worker.environments.disk import Store, read_record, write_record
from torchtrend.worker.environments.installer import UvError, index_variables, run_uv
from torchtrend.worker.environments.requirements import brought_by, direct_needs, origins, pins
from torchtrend.worker.environments.routes import Origin
from torchtrend.worker.environments.slots import Slot
from torchtrend.worker.environments.targets import Target

Locks = dict[Target, str]

# A torch older than the release on the left works only with the requirement on the right.
_CAPS = (
    ((1, 11), "setuptools<59.6"),  # it expects `distutils.version` to be imported already
    ((2, 3), "numpy<2"),  # it was compiled against NumPy 1
    ((2, 4), "setuptools<70"),  # it imports `pkg_resources.packaging`
)
_UPLOAD_GRACE = timedelta(days=7)  # companions such as Triton may be uploaded after torch


def lock_together(store: Store, targets: Sequence[Target]) -> tuple[Locks, dict[Target, str]]:
    """Return locks for targets with the same packages, and for each without one the reason."""
    packages, preferred, routes = targets[0].packages, targets[0].preferred, targets[0].routes
    request = [*sorted(target.key for target in targets), *packages, *preferred]
    path = store.record_file("locks", *request, *([routes.key] if routes else []))
    saved = read_record(path, dict[str, str]) or {}
    built = {
        target: lock
        for target in targets
        if (lock := saved.get(target.key)) and Slot(store, target.environment_name(lock)).load()
    }
    if len(built) == len(targets):
        return built, {}

    with_torch_routed = cache(lambda target: _route_torch(store, target))

    def resolve(target: Target, constraints: Mapping[str, str]) -> str:
        return _resolve(store, with_torch_routed(target), constraints)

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
    write_record(path, {target.key: lock for target, lock in locks.items()})
    return locks, failures


def _align_versions(
    locks: Locks, packages: Sequence[Requirement], resolve: Callable[..., str]
) -> Locks:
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


def _resolve(store: Store, target: Target, constraints: Mapping[str, str], *options: str) -> str:
    """Return a requirements file with hashes. `options` are further ones for uv."""
    version = Version(target.version)
    caps = [cap for fixed_in, cap in _CAPS if version.release < fixed_in]
    # torch declares neither NumPy nor setuptools, yet `.numpy()` and `torch.compile` need them.
    wanted = [
        f"torch=={wheel_version(version)}",
        "numpy",
        "setuptools",
        *caps,
        *map(str, target.packages),
    ]
    files = {
        "shared": "\n".join(f"{name}=={pinned}" for name, pinned in constraints.items()),
        "lock": "\n".join(target.preferred),  # uv keeps what it can of the file that it is to write
    }
    command = ["pip", "compile", "--constraints", "shared", "--generate-hashes", *options]
    command += ["--output-file", "lock", "--no-header", "--python", str(target.python.path)]
    if version.is_devrelease:  # otherwise uv prefers an old companion that pins no torch
        command += [f"--prerelease-package={name}=allow" for name in sorted(TIED_TO_TORCH)]
    status = f"{target.version}: resolving packages"

    def attempt(limits: Sequence[str]) -> str:
        arguments = [*command, *limits]
        if target.routes:
            return routed_uv.compile_lock(store, arguments, status, files, wanted, target.routes)
        inputs, variables = files | {"wanted": "\n".join(wanted)}, index_variables(target.indexes)
        return run_uv(store, [*arguments, "wanted"], status, inputs, variables, target.indexes)

    wheels_only = ["--only-binary", ":all:"]
    attempts = [wheels_only]  # the strictest first
    if target.packages:
        attempts.append(["--only-binary", "torch"])
    elif caps and target.release.uploaded:  # an old torch alone gets the packages of its time
        last_day = target.release.uploaded + _UPLOAD_GRACE
        attempts.insert(0, [*wheels_only, "--exclude-newer", f"{last_day}T00:00:00Z"])
    for limits in attempts[:-1]:
        try:
            return attempt(limits)
        except UvError as error:
            if not error.is_conflict:
                raise
    return attempt(attempts[-1])


def _route_torch(store: Store, target: Target) -> Target:
    """Extend a project's routes, to take torch and what it needs from the build's own indexes."""
    if not (routes := target.routes):
        return target
    indexes = [Origin(index) for index in target.indexes]
    torch_alone = Target(target.release, target.python, target.indexes)
    torch_lock = _resolve(store, torch_alone, {}, "--emit-index-annotation")
    needed = {
        name: routes.default
        if name in IN_EVERY_ENVIRONMENT
        else routed_uv.origin_at(address, indexes)
        for name, address in origins(torch_lock).items()
    }
    tied = dict.fromkeys(TIED_TO_TORCH, indexes[0])
    # uv settles packages in this order. The newest mpmath, if first, would rule out SymPy's.
    direct = direct_needs(torch_lock)["torch"]
    implied = tuple(sorted(needed, key=lambda name: name not in direct))
    assigned = {**tied, **needed, **routes.assigned}
    return replace(target, routes=replace(routes, assigned=assigned, implied=implied))
