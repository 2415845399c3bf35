"""Loosen a project's pins as far as one build needs, and no further.

Three kinds give way: a pin on a package that is tied to another torch, a pin on a compiled release
that has no wheel for the build's Python, and a range that is only preferred.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.projects.torch_packages import TIED_TO_TORCH
from torchtrend.releases.index import IndexUnavailableError, Release, fetch_releases
from torchtrend.worker.environments.installer import BuildFailedError, UvError
from torchtrend.worker.environments.moving import range_to_follow
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.environments.targets import Target

Resolve = Callable[[Target, bool], str]  # the flag allows packages that have to be built

MAX_UNLOADABLE = 6  # releases of one package that are tried, since each has to be installed
_PINS_TORCH = re.compile(
    r"([\w.-]+)(?:\[\S*\])?(?:\{.*?\})?(?:==([\w.+]+)|[<>]\S*)?"
    r" depends? on torch(?:\{.*?\})?==([\d.]+\d)"
)


class NoWheelError(TorchtrendError):
    """No release of a package that is tied to torch suits a build."""


def no_wheel(package: str, target: Target) -> str:
    tried = target.tied.get(package, "").count("!=")
    among = f" among the {tried} releases that were tried" if tried >= MAX_UNLOADABLE else ""
    return f"{package} has no wheel for {target.version}{among}"


def raise_if_tied(error: UvError, target: Target) -> None:
    """Raise `NoWheelError` if uv has failed at a package that must be compiled against torch."""
    if isinstance(error, BuildFailedError) and error.needs_torch:
        raise NoWheelError(f"{no_wheel(error.package, target)}.") from None


def fit(target: Target, resolve: Resolve) -> tuple[Target, str]:
    """Return a target that can be resolved, and its lock."""
    for name, versions in target.tied.items():
        is_exhausted = name in target.unsuited or versions.count("!=") >= MAX_UNLOADABLE
        if is_exhausted or _is_namesake(name, target):
            target = _without(name, target)
        else:
            target = _unpinned(name, target)
    if isinstance(lock := _attempt(target, resolve, may_build=False), str):
        # For a locked version with no wheel, uv takes the newest, and not the next.
        chosen, locked = pins(lock), pins("\n".join(target.project.pins))
        missed = [f"{name}=={v}" for name, v in locked.items() if chosen.get(name, v) != v]
        if not (moved := _moved_to_wheels(missed, target)):
            return target, lock
        target = replace(target, moved_pins=moved)
        return target, resolve(target, False)
    target = _with_wheels(target)
    while isinstance(lock := _attempt(target, resolve), UvError):
        target = _loosened(target, lock, resolve)
    return target, lock


def _attempt(target: Target, resolve: Resolve, may_build: bool = True) -> str | UvError:
    try:
        return resolve(target, may_build)
    except UvError as error:
        raise_if_tied(error, target)
        if not error.is_conflict:
            raise
        return error


def _loosened(target: Target, conflict: UvError, resolve: Resolve) -> Target:
    if target.ranges:
        bare = replace(target, ranges=())
        if isinstance(outcome := _attempt(bare, resolve), UvError):
            return replace(_loosened(bare, outcome, resolve), ranges=target.ranges)
        for text in target.ranges:
            trial = replace(bare, ranges=(*bare.ranges, text))
            bare = trial if isinstance(_attempt(trial, resolve), str) else bare
        return bare
    requested = {package.name: package for package in target.packages}
    named = set(re.findall(r"[\w.-]*\w", str(conflict)))
    for name in sorted({*target.tied, *TIED_TO_TORCH} & named):
        package = requested.get(name, Requirement(name))
        if isinstance(_attempt(replace(target, packages=[package]), resolve), UvError):
            return _without(name if not package.specifier else str(package), target)
    for name, version, torch in _PINS_TORCH.findall(str(conflict)):
        name = canonicalize_name(name)
        if name not in target.tied and str(requested.get(name)) in target.project.required:
            is_pinned = version and requested[name].specifier
            versions = range_to_follow(version, Version(torch), target.version) if is_pinned else ""
            return _unpinned(name, replace(target, tied={**target.tied, name: versions}))
    raise conflict


def _unpinned(name: str, target: Target) -> Target:
    """Drop the project's pins on a package. One that the user has typed stays."""
    packages = [
        _with_versions(p, "") if p.name == name and str(p) in target.project.required else p
        for p in target.packages
    ]
    return replace(target, packages=packages)


def _without(name: str, target: Target) -> Target:
    """Leave out a package that happens to be installed. One that is asked for fails the build."""
    others = [package for package in target.packages if package.name != name]
    installed = target.project.installed
    if not (installed and name in installed.packages and len(others) < len(target.packages)):
        raise NoWheelError(f"{no_wheel(name, target)}.")
    return replace(target, packages=others)


def _is_namesake(name: str, target: Target) -> bool:
    """True if the public index would supply the package, and lacks the installed release."""
    package = target.project.installed and target.project.installed.packages.get(name)
    if not package or name in TIED_TO_TORCH:
        return False
    if routes := target.routes:
        own = (origin for origin in routes.searched if origin != routes.default)
        is_searched = routes.default in routes.searched and name not in routes.assigned
        if not is_searched or any(origin.offers(name) for origin in own):
            return False
    releases = fetch_releases(target.indexes[-1], keep_variants=False, project=name)
    return Version(Version(package.version).public) not in {Version(r.version) for r in releases}


def _with_wheels(target: Target) -> Target:
    required = (text for text in map(str, target.packages) if text in target.project.required)
    moved = _moved_to_wheels([*required, *target.ranges, *target.project.pins], target)
    packages = [Requirement(moved.get(text, text)) for text in map(str, target.packages)]
    ranges = tuple(moved.get(text, text) for text in target.ranges)
    return replace(target, packages=packages, ranges=ranges, moved_pins=moved)


def _moved_to_wheels(texts: Sequence[str], target: Target) -> dict[str, str]:
    """Return, for each pin that only other Pythons have wheels for, the next release with one."""
    routes = target.routes
    if routes and routes.searched != (routes.default,):  # the names may be private
        return {}

    def moved(text: str) -> str | None:
        requirement = Requirement(text)
        has_cap = any(clause.operator not in (">", ">=", "!=") for clause in requirement.specifier)
        if not has_cap or (routes and requirement.name in routes.assigned):
            return None
        version = next(_releases_to_move_to(requirement, target), None)
        return version and str(_with_versions(requirement, f"=={version}"))

    with ThreadPoolExecutor(8) as pool:
        return {text: new for text, new in zip(texts, pool.map(moved, texts), strict=True) if new}


def _releases_to_move_to(requirement: Requirement, target: Target) -> Iterator[str]:
    releases: list[Release] = []
    with suppress(IndexUnavailableError):
        releases = fetch_releases(target.indexes[-1], keep_variants=False, project=requirement.name)
    allowed = [r for r in releases if r.pythons and r.version in requirement.specifier]
    if allowed and not any(target.python.minor in release.pythons for release in allowed):
        for release in releases[releases.index(allowed[-1]) :]:
            is_usable = not (release.yanked or Version(release.version).is_prerelease)
            if is_usable and target.python.minor in release.pythons:
                yield release.version


def _with_versions(requirement: Requirement, versions: str) -> Requirement:
    changed = Requirement(str(requirement))
    changed.specifier = SpecifierSet(versions)
    return changed
