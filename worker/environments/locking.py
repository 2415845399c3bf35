"""Resolve builds and their extra packages into locks, with the same versions for all builds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.torch_packages import (
    IN_EVERY_ENVIRONMENT,
    TIED_TO_TORCH,
    caps_of,
    replaces_cuda_library,
)
from torchtrend.releases.candidates import wheel_version
from torchtrend.worker.environments import routed_uv
from torchtrend.worker.environments.disk import Store, read_record, write_record
from torchtrend.worker.environments.fitting import NoWheelError, fit
from torchtrend.worker.environments.installer import UvError
from torchtrend.worker.environments.requirements import brought_by, direct_needs, origins, pins
from torchtrend.worker.environments.routes import Origin, Routes
from torchtrend.worker.environments.slots import Slot
from torchtrend.worker.environments.targets import Target

Locks = dict[Target, str]

_UPLOAD_GRACE = timedelta(days=7)  # companions such as Triton may be uploaded after torch


def lock_together(store: Store, targets: Sequence[Target]) -> tuple[Locks, dict[Target, str]]:
    """Return locks for targets with the same project, and for each without one the reason."""
    ordered = sorted(targets, key=lambda target: target.key)
    path = store.record_file("locks", *(part for target in ordered for part in target.request))
    saved = read_record(path, dict[str, str]) or {}
    built = {
        target: lock
        for target in targets
        if (lock := saved.get(target.key)) and Slot(store, target.environment_name(lock)).load()
    }
    if len(built) == len(targets):
        return built, {}

    locks, fitted, failures = {}, {}, {}
    for target in targets:
        try:
            fitted[target], locks[target] = fit(
                replace(target, routes=_route_torch(store, target)),
                lambda trial, may_build: _resolve(store, trial, {}, may_build=may_build),
            )
        except NoWheelError as error:
            failures[target] = str(error)
        except UvError as error:
            # A long list is left out, since uv's message names the packages that conflict.
            packages = target.packages
            named = map(str, packages) if len(packages) <= 5 else ["with the other packages"]
            wanted = ", ".join([f"torch {target.version}", *named])
            failures[target] = f"{wanted} cannot be resolved: {error}"
    if built and locks.keys() <= built.keys():  # nothing new was resolved, as when offline
        return built, {target: reason for target, reason in failures.items() if target not in built}

    locks = _align_versions(
        locks,
        [package for target in fitted.values() for package in target.packages],
        {name for target in fitted.values() for name in target.tied},
        lambda target, shared: _resolve(store, fitted[target], shared),
    )
    write_record(path, {target.key: lock for target, lock in locks.items()})
    return locks, failures


def _align_versions(
    locks: Locks,
    packages: Sequence[Requirement],
    tied: Collection[str],
    resolve: Callable[[Target, Mapping[str, str]], str],
) -> Locks:
    """Pin each package, the requested ones first, to a version that every build accepts."""
    requested = {package.name for package in packages}
    shared: dict[str, str] = {}
    settled = {*TIED_TO_TORCH, *tied}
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


def _resolve(
    store: Store, target: Target, shared: Mapping[str, str], *options: str, may_build: bool = True
) -> str:
    """Return a requirements file with hashes. `options` are further ones for uv."""
    version = Version(target.version)
    caps = caps_of(version)
    # torch declares neither NumPy nor setuptools, yet `.numpy()` and `torch.compile` need them.
    wanted = [
        f"torch=={wheel_version(version)}",
        "numpy",
        "setuptools",
        *caps,
        *map(str, target.packages),
    ]
    constraints = [*target.constraints, *(f"{name}=={pinned}" for name, pinned in shared.items())]
    libraries = filter(replaces_cuda_library, target.packages)
    lists = {
        "constraints": constraints,
        "overrides": [*target.project.overrides, *map(str, libraries)],
        "excludes": target.project.excluded if target.packages else (),
    }
    files = {flag: "\n".join(lines) for flag, lines in lists.items() if lines}
    command = ["pip", "compile", *(f"--{flag}={flag}" for flag in files), "--generate-hashes"]
    files["lock"] = "\n".join(target.preferred)  # uv keeps what it can of the file that it writes
    command += [
        *options,
        "--output-file",
        "lock",
        "--no-header",
        "--python",
        str(target.python.path),
    ]
    if version.is_devrelease:  # otherwise uv prefers an old companion that pins no torch
        command += [f"--prerelease-package={name}=allow" for name in sorted(TIED_TO_TORCH)]
    status = f"{target.version}: resolving packages"

    def attempt(limits: Sequence[str]) -> str:
        return routed_uv.compile_lock(
            store, [*command, *limits], status, files, wanted, target.routes, target.indexes
        )

    wheels_only = ["--only-binary", ":all:"]
    attempts = [wheels_only]  # the strictest first
    if target.packages and may_build:
        compiled = sorted({"torch", *TIED_TO_TORCH, *target.tied})
        attempts.append([f"--only-binary={name}" for name in compiled])
    elif caps and target.release.uploaded and not target.packages:
        # An old torch alone gets the packages of its time.
        last_day = target.release.uploaded + _UPLOAD_GRACE
        attempts.insert(0, [*wheels_only, "--exclude-newer", f"{last_day}T00:00:00Z"])
    for limits in attempts[:-1]:
        try:
            return attempt(limits)
        except UvError as error:
            if not error.is_conflict:
                raise
    return attempt(attempts[-1])


def _route_torch(store: Store, target: Target) -> Routes | None:
    """Extend a project's routes, to take torch and what it needs from the build's own indexes."""
    if not (routes := target.routes):
        return None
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
    return replace(routes, assigned=assigned, implied=implied)
