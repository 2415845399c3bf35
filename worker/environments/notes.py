"""Sentences for the report, on what differs between a run's environments besides torch."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement

from torchtrend.worker.environments.locking import TIED_TO_TORCH
from torchtrend.worker.environments.model import Environment
from torchtrend.worker.environments.requirements import brought_by, pins


def differences(ready: Mapping[str, Environment], packages: Sequence[Requirement]) -> list[str]:
    notes = []
    pythons = {build: environment.facts.python for build, environment in ready.items()}
    if len({tuple(version.split(".")[:2]) for version in pythons.values()}) > 1:
        notes.append(
            f"No one Python serves all builds ({_listed(pythons)}), "
            "so a difference may come from Python and not from torch."
        )
    installed = {build: pins(environment.lock) for build, environment in ready.items()}
    names = {name for each in ready.values() for name in brought_by(packages, each.lock)}
    for name in sorted(names):
        versions = {build: has[name] for build, has in installed.items() if name in has}
        if len(set(versions.values())) > 1:
            tied = name in TIED_TO_TORCH
            why = "it is tied to torch" if tied else "no one version could be had for all"
            notes.append(f"{name} differs between builds, because {why}: {_listed(versions)}.")
    return notes


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{version} for {build}" for build, version in versions.items())
