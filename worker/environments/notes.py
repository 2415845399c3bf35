"""Sentences for the report, on what differs between a run's environments besides torch."""

from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from torchtrend.projects.dependencies import TIED_TO_TORCH
from torchtrend.worker.environments.model import Environment
from torchtrend.worker.environments.requirements import brought_by, pins


def differences(
    ready: Mapping[str, Environment], packages: Sequence[Requirement], chosen: Collection[str] = ()
) -> list[str]:
    """`chosen` names the packages that were asked for in other versions for different builds."""
    notes = []
    pythons = {build: environment.facts.python for build, environment in ready.items()}
    if len({tuple(version.split(".")[:2]) for version in pythons.values()}) > 1:
        notes.append(
            f"No one Python serves all builds ({_listed(pythons)}), "
            "so a difference may come from Python and not from torch."
        )
    installed = {build: pins(environment.lock) for build, environment in ready.items()}
    names = {name for each in ready.values() for name in brought_by(packages, each.lock)}
    for name in sorted(names - set(chosen)):
        versions = {build: has[name] for build, has in installed.items() if name in has}
        if len(set(versions.values())) > 1:
            tied = name in TIED_TO_TORCH
            why = "their other packages do" if chosen else "no one version could be had for all"
            why = "it is tied to torch" if tied else why
            notes.append(f"{name} differs between builds, because {why}: {_listed(versions)}.")
    return notes


def overruled(
    build: str, lock: str, packages: Sequence[Requirement], preferred: Sequence[str]
) -> list[str]:
    """Where the project's own packages are not in the versions that it has locked."""
    locked, has = pins("\n".join(preferred)), pins(lock)
    moved = [
        f"{name} {has[name]} in place of {locked[name]}"
        for name in sorted(brought_by(packages, lock) & locked.keys() & has.keys())
        if has[name] != locked[name]
    ]
    return [f"{build} departs from the project's pins: {', '.join(moved)}."] * bool(moved)


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{version} for {build}" for build, version in versions.items())
