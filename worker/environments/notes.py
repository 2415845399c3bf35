"""Write the report's notes on a run's packages: where they came from, and which differ."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.installed import Installed, Package
from torchtrend.projects.torch_packages import PART_OF_TORCH, TIED_TO_TORCH
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.moving import applies, is_met
from torchtrend.worker.environments.pythons import allows, markers_of, minor_of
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


def origin(project: Dependencies) -> list[str]:
    """Return where a project's packages came from, and what reading its files left out."""
    sentences = [f"The packages came from {project.origin}."] if project.origin else []
    return [*sentences, *project.notes]


def departures_from_pins(build: str, lock: str, target: Target) -> list[str]:
    """Return notes on the packages, and the Python, that are not as the project has pinned them."""
    installed, markers = pins(lock), markers_of(target.python.version)
    asked, locked = defaultdict(list), defaultdict(list)
    for pin in map(Requirement, target.project.pins):
        locked[pin.name].append(str(pin.specifier).lstrip("="))  # one for each Python
    for requirement in [*target.packages, *map(Requirement, target.project.ranges)]:
        if not requirement.marker or requirement.marker.evaluate(markers):
            asked[requirement.name].append(requirement.specifier)
    overridden = {Requirement(text).name for text in target.project.overrides}
    changes = []
    for name, version in sorted(installed.items()):
        missed = [str(s).lstrip("=") for s in asked[name] if not s.contains(version, True)]
        if locked[name] and Version(version) not in map(Version, locked[name]):
            missed.append(max(locked[name], key=Version))
        if missed and name not in overridden:
            changes.append(f"{name} {version} in place of {missed[0]}")
    for versions in target.project.pythons[:1]:
        if not allows(versions, target.python.minor):
            changes.append(f"Python {target.python.minor} in place of {versions.lstrip('=')}")
    return [f"{build} departs from the project's pins: {', '.join(changes)}."] if changes else []


def moves(
    build: str,
    installed: Installed,
    moved: Mapping[str, Package],
    packages: Mapping[str, Package],
    lacking: Iterable[str],
) -> list[str]:
    """Return notes on how a build's `packages` differ from the installed ones, beside torch."""
    changed, added = [], []
    for name, package in sorted(moved.items()):
        if PART_OF_TORCH.fullmatch(name):
            continue
        if not (before := installed.packages.get(name)):
            added.append(f"{name} {package.version}")
        elif before.version != package.version:
            changed.append(f"{name} from {before.version} to {package.version}")
        elif package.direct:
            changed.append(f"{name}, which was compiled anew")
    capping = [
        f"{name} ({requirement.name}{requirement.specifier})"
        for name, package in sorted(packages.items())
        for requirement in package.requirements
        if requirement.name in moved and applies(requirement, installed)
        if not (package.direct and package.direct.editable)
        if is_met(requirement, installed)
        if not requirement.specifier.contains(moved[requirement.name].version, prereleases=True)
    ]
    lists = {
        f"For {build}, these had to move": changed,
        f"For {build}, these were added": added,
        f"These stayed in {build}, though they ask for other versions": capping,
    }
    sentences = [f"{title}: {', '.join(items)}." for title, items in lists.items() if items]
    return sentences + [f"{reason}, so it was left out." for reason in lacking]


def _format_versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{version} for {build}" for build, version in versions.items())
