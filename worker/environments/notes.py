"""Write the report's notes on what differs between a run's environments besides torch."""

from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from torchtrend.projects.dependencies import TIED_TO_TORCH
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.pythons import minor_of
from torchtrend.worker.environments.requirements import brought_by, pins
from torchtrend.worker.environments.targets import Target


def differences(
    ready: Mapping[str, Environment], packages: Sequence[Requirement], chosen: Collection[str] = ()
) -> list[str]:
    """Return a note for a difference in Python, and for each package whose version differs.

    `chosen` names the packages that the user asked to differ between builds.
    """
    notes = []
    pythons = {build: environment.facts.python for build, environment in ready.items()}
    if len(set(map(minor_of, pythons.values()))) > 1:
        notes.append(
            f"No one Python serves all builds ({_format_versions(pythons)}), "
            "so a difference may come from Python and not from torch."
        )
    installed = {build: pins(environment.lock) for build, environment in ready.items()}
    names = {
        name for environment in ready.values() for name in brought_by(packages, environment.lock)
    }
    usual_reason = "their other packages do" if chosen else "no one version could be had for all"
    for name in sorted(names - set(chosen)):
        versions = {build: pinned[name] for build, pinned in installed.items() if name in pinned}
        if len(set(versions.values())) > 1:
            reason = "it is tied to torch" if name in TIED_TO_TORCH else usual_reason
            notes.append(
                f"{name} differs between builds, because {reason}: {_format_versions(versions)}."
            )
    return notes


def departures_from_pins(build: str, lock: str, target: Target) -> list[str]:
    """Return a note if the project's packages are not at the versions that it has locked."""
    locked, installed = pins("\n".join(target.preferred)), pins(lock)
    changes = [
        f"{name} {installed[name]} in place of {locked[name]}"
        for name in sorted(brought_by(target.packages, lock) & locked.keys() & installed.keys())
        if installed[name] != locked[name]
    ]
    return [f"{build} departs from the project's pins: {', '.join(changes)}."] if changes else []


def _format_versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{version} for {build}" for build, version in versions.items())
