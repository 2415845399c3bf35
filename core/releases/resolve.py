"""Resolve builds as typed, such as `2.8` or `latest`, to exact builds, once for a whole run."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count as count_from
from pathlib import Path

from packaging.version import Version

from torchtrend.errors import TorchtrendError, UsageError, suggest_closest
from torchtrend.model.build_specs import (
    CURRENT,
    AliasSpec,
    Channel,
    CurrentSpec,
    IndexSpec,
    PathSpec,
    Spec,
    parse_spec,
    split_label,
    split_list,
)
from torchtrend.model.builds import Build, version_key
from torchtrend.releases.index import (
    IndexUnavailableError,
    Release,
    fetch_releases,
    installable,
    suggest_versions,
)
from torchtrend.releases.index_config import Index, default_index, torch_index
from torchtrend.releases.variants import cuda_number, ended_message, on_channel, releases_of
from torchtrend.settings import Settings

# Errors are cached too, so that an index which is down costs only one time-out.
_IndexCache = dict[Index, list[Release] | IndexUnavailableError]

log = logging.getLogger(__name__)


def resolve_builds(
    texts: Sequence[str], settings: Settings, *, allow_paths: bool, current: Build | None = None
) -> list[Build]:
    """Return the exact builds. Only a command line knows which one is `current`.

    A malformed one raises `UsageError`. A well-formed one that is unavailable gets a `problem`.
    """
    typed = [split_label(text) for text in split_list(texts)]
    if not typed:
        raise UsageError("No build was given. Name some versions, such as 2.8.0 and latest.")
    labels = [label for label, _ in typed]
    for label in labels:
        if label is not None and labels.count(label) > 1:
            raise UsageError(f"The label {label!r} is used twice. Give each build its own.")
    specs = [parse_spec(text, settings.builds) for _, text in typed]
    if not allow_paths and any(isinstance(spec, PathSpec) for spec in specs):
        raise UsageError(
            "The path of an interpreter works as a build on the local command line only. "
            "Give it a name in TORCHTREND_BUILDS, on the server and the workers, and ask for that."
        )
    cache: _IndexCache = {}
    return with_unique_names([_resolve(spec, settings, cache, current) for spec in specs], labels)


def find_build(text: str, builds: Sequence[Build]) -> Build:
    """Return the build that the text means, by its name or by any other way of typing it."""
    label, rest = split_label(text.strip())
    for build in builds:
        if build.name in (text.strip(), label):
            return build
    matches: list[Build] = []
    with suppress(UsageError):
        match parse_spec(rest, [build.alias for build in builds if build.alias]):
            case AliasSpec(name):
                matches = [build for build in builds if build.alias == name]
            case PathSpec(path):
                matches = [build for build in builds if build.interpreter == _interpreter(path)]
            case IndexSpec() as spec:
                matches = _matches_newest_first(spec, builds)
    if not matches:
        names = [build.name for build in builds]
        hint = suggest_closest(text, names)
        raise UsageError(f"{text!r} is not a build of this run ({', '.join(names)}).{hint}")
    return matches[0]


def latest_releases(settings: Settings, count: int) -> list[Release]:
    """Return the newest patch of each of the latest `count` minor releases, oldest first."""
    index = default_index(settings)
    newest = {
        Version(release.version).release[:2]: release
        for release in installable(fetch_releases(index, keep_variants=False))
        if not Version(release.version).is_prerelease
    }
    if not newest:
        raise TorchtrendError(
            f"The index {index} has no torch for this platform. Check TORCHTREND_INDEX_URL."
        )
    return list(newest.values())[max(0, len(newest) - count) :]


def available_versions(spec: IndexSpec, settings: Settings) -> list[Version]:
    """Return the matching versions that can be installed on this platform, oldest first."""
    return [Version(release.version) for release in releases_of(spec, settings)]


def builds_between(good: Build, bad: Build, settings: Settings) -> list[Build]:
    """Return the releases between two builds, oldest first, and nightlies if either is one."""
    for end in (good, bad):
        if end.problem:
            raise UsageError(end.problem)
        if end.version is None:
            raise UsageError(f"{end.name} is no version on an index, so nothing lies next to it.")
    first, last = (Version(end.version or "") for end in (good, bad))
    low, high = Version(first.public), Version(last.public)
    if low >= high:
        raise UsageError(f"The good build comes first and must be the older: {low} is not.")
    # Releases are of the released end's variant, and nightlies of the nightly end's.
    variants: dict[Channel, str | None] = {
        "nightlies" if end.is_devrelease else "releases": end.local for end in (last, first)
    }
    specs = [IndexSpec(channel=channel, variant=variant) for channel, variant in variants.items()]
    versions = sorted(version for spec in specs for version in available_versions(spec, settings))
    return [Build(str(v), version=str(v)) for v in versions if low < Version(v.public) < high]


def _resolve(spec: Spec, settings: Settings, cache: _IndexCache, current: Build | None) -> Build:
    if isinstance(spec, CurrentSpec):
        if current is None:
            raise UsageError(f"The build {CURRENT} works on the local command line only.")
        return current
    if isinstance(spec, AliasSpec):
        return Build(spec.name, alias=spec.name)
    if isinstance(spec, PathSpec):
        return Build(spec.path, interpreter=_interpreter(spec.path))
    build = _resolve_on_index(spec, settings, cache)
    if build.problem and spec.channel != "releases" and not spec.variant:
        # A mirror may lack the page of all variants, and have that of the CPU's.
        on_cpu = _resolve_on_index(replace(spec, variant="cpu"), settings, cache)
        index = torch_index(settings, variant="cpu", channel=spec.channel)
        if on_cpu.version and isinstance(cache[index], list):
            return replace(on_cpu, name=Version(on_cpu.version).public)
    return build


def _resolve_on_index(spec: IndexSpec, settings: Settings, cache: _IndexCache) -> Build:
    index = torch_index(settings, variant=spec.variant, channel=spec.channel)
    is_plain = not spec.variant and spec.channel == "releases"
    if index not in cache:
        try:
            cache[index] = on_channel(spec, settings, keep_variants=not is_plain)
        except IndexUnavailableError as error:
            cache[index] = error
    releases = cache[index]
    if isinstance(releases, IndexUnavailableError):
        if spec.exact and (spec.variant or is_plain):
            return Build(str(spec), version=str(spec))  # a worker may well have it already
        return Build(str(spec), problem=f"torch {spec} cannot be looked up. {releases}")

    # Whether an exact version has a wheel is for the worker to say: its platform may differ.
    candidates = releases if spec.exact else installable(releases)
    versions = [Version(release.version) for release in candidates]
    if matches := [version for version in versions if spec.matches(version)]:
        version = max(matches, key=_preference)
        asks_for_newest = spec.variant and not (spec.exact or spec.minor)
        if asks_for_newest and (ended := ended_message(version, settings)):
            # A verdict on an old nightly would pass for one on today's.
            if spec.channel == "nightlies":
                advice = "Choose a newer variant, or name that nightly by its full version."
                return Build(str(spec), problem=f"{ended} {advice}")
            log.warning("Warning: %s Newer releases need another variant.", ended)
        return Build(str(version) if spec.variant else version.public, version=str(version))
    if spec.channel == "rc" and not spec.exact and not releases:
        return Build(str(spec), problem=f"{index} has no candidate for a coming release of torch.")
    exists = any(spec.matches(Version(release.version)) for release in releases)
    problem = "has no wheel for this platform" if exists else "does not exist"
    wanted = spec.exact or (Version(".".join(map(str, spec.minor))) if spec.minor else None)
    suggestion = suggest_versions(wanted, releases)
    advice = suggestion or " Check the index's address and the variant's name."
    return Build(str(spec), problem=f"torch {spec} {problem} on {index}.{advice}")


def _preference(version: Version) -> tuple[Version, int, int]:
    """Rank by version; then the oldest CUDA, which most drivers run; then the CPU variant."""
    if cuda := cuda_number(version.local):
        return Version(version.public), 2, -cuda
    return Version(version.public), int(version.local == "cpu"), 0


def _interpreter(typed: str) -> str:
    # Not resolved: a virtual environment's python is a symlink that must be called by its own path.
    text = os.path.expanduser(typed) if "/" in typed else shutil.which(typed) or typed  # noqa: PTH111
    path = Path(text).absolute()
    for candidate in (path, path / "bin" / "python"):
        if shutil.which(candidate):
            return str(candidate)
    raise UsageError(f"{typed} is not an interpreter. Give the path of a python that has torch.")


def with_unique_names(builds: Sequence[Build], labels: Sequence[str | None]) -> list[Build]:
    """Name each build by its label, or else by its own name, numbered if that is taken."""
    taken = {label for label in labels if label}
    named = []
    for build, label in zip(builds, labels, strict=True):
        names = (build.name if n == 1 else f"{build.name} ({n})" for n in count_from(1))
        name = label or next(name for name in names if name not in taken)
        taken.add(name)
        named.append(replace(build, name=name))
    return named


def _matches_newest_first(spec: IndexSpec, builds: Sequence[Build]) -> list[Build]:
    """Return the matching builds, newest first. On a tie, one without a variant comes first."""
    matches = []
    for build in builds:
        is_label, version, _ = version_key(build.version or build.name)
        if not is_label and spec.matches(version):
            matches.append(((Version(version.public), version.local is None), build))
    return [build for _, build in sorted(matches, key=lambda match: match[0], reverse=True)]
