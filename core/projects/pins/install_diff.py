"""Compares one install before and after a change, which moves its torch, may move it, or not."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchtrend.projects.pins.declarations import (
    BUILT_FOR_ONE_TORCH,
    Package,
    variant_of,
    variants_in,
    without_login,
)
from torchtrend.projects.pins.formats.scripts import picks_only_an_extra
from torchtrend.projects.pins.installs import Install, Key, Side

PIN_IT = "Pin torch there, as in torch==2.8.0, or name the file that counts with --pins."
NAME_IT = "If that does not decide your torch, name the file that does with --pins."


@dataclass(frozen=True)
class Move:
    """The builds that an install loses, and those that it gains."""

    old: frozenset[str]
    new: frozenset[str]


@dataclass(frozen=True)
class Doubt:
    """A change that may move torch, without saying from which build to which."""

    reason: str
    # Takes the old and new build of a pin that moves in another file. True if that explains this.
    is_part_of: Callable[[str, str], bool] = lambda old, new: True


def diff_install(key: Key, before: Side, after: Side) -> Iterator[Move | Doubt]:
    """Yield how the install's torch differs. Nothing means that it is certainly the same."""
    old, new = before[key], after[key]
    if old == new:
        if not new.builds and new.packages and before.pin_holder(old) and not after.pin_holder(new):
            yield Doubt(f"No file pins the torch of {new} any more. {PIN_IT}")
        return
    if not _only_picks_extras(old, new, before, after):
        yield from _diff_opaque_lines(old, new)
    if old.builds and new.builds:
        if old.builds != new.builds:
            yield _move(old.builds, new.builds)
            return
        yield from _diff_equal_pins(old, new)
    elif old.builds:
        yield from _diff_one_sided_pin(old, new, after, before)
    elif new.builds:
        yield from _diff_one_sided_pin(new, old, before, after)
    elif new.torch != old.torch:
        yield from _diff_ranges(old, new, before, after)
    yield from _diff_sources(old, new, before, after)
    if not new.is_exact and not new.is_empty:
        yield from _diff_other_packages(old, new, after)


def _move(old: frozenset[str], new: frozenset[str]) -> Move:
    """Return the move between two sets of builds, without shared builds where others remain."""
    return Move(old - new or old, new - old or new)


def _only_picks_extras(old: Install, new: Install, before: Side, after: Side) -> bool:
    """True for an added or deleted script that only selects extras, which are read anyway."""
    lines = [*old.opaque_lines, *new.opaque_lines]
    return (
        bool(lines)
        and all(map(picks_only_an_extra, lines))
        and any(side.tree.content(new.path) is None for side in (before, after))
    )


def _diff_opaque_lines(old: Install, new: Install) -> Iterator[Doubt]:
    if old.opaque_lines == new.opaque_lines:
        return
    old_lines, new_lines = Counter(old.opaque_lines), Counter(new.opaque_lines)
    added, removed = new_lines - old_lines, old_lines - new_lines
    changed = [*added, *removed] or new.opaque_lines  # or only their order has changed

    def names_the_build(_: str, build: str) -> bool:
        release, _, variant = build.partition("+")
        minor = re.escape(".".join(release.split(".")[:2]))
        names = [re.escape(release), rf"(?<![\d.]){minor}(?!\.?\d)", re.escape(variant)]
        return any(re.search(name, line) for name in names if name for line in added)

    yield Doubt(
        f"{new} changes in a way that may change torch, and that gate cannot follow: "
        f"{_quote(changed[0])}. {NAME_IT}",
        names_the_build,
    )


def _diff_equal_pins(old: Install, new: Install) -> Iterator[Doubt]:
    if {package.origin for package in old.torch} != {package.origin for package in new.torch}:
        yield Doubt(f"{new} takes the same version of torch from another place. {NAME_IT}")
    elif _versions_by_marker(old) != _versions_by_marker(new):
        yield Doubt(f"{new} changes the markers or the ranges beside its pin of torch. {NAME_IT}")


def _versions_by_marker(install: Install) -> set[tuple[object, str]]:
    return {(package.version or package.versions, package.condition) for package in install.torch}


def _diff_one_sided_pin(
    pinned: Install, unpinned: Install, side: Side, other_side: Side
) -> Iterator[Move | Doubt]:
    """Judge a pin that is added or removed, by what pins torch on the `side` that lacks it."""
    other_sources = {source for install in side.pinned_installs for source in install.torch_sources}
    if sources := pinned.torch_sources - other_sources:
        yield Doubt(f"{pinned} has its own source of torch, {_quote(min(sources))}. {NAME_IT}")
    is_absent = unpinned.is_empty and (pinned.group or side.tree.content(pinned.path) is None)
    if is_absent and not pinned.is_main and pinned.builds <= side.builds:
        return  # a further way to install a build that the project has anyway
    at_base = side.tree.commit is not None
    if builds := _substitute_builds(unpinned, side, other_side):
        if not pinned.builds <= builds:
            yield _move(builds, pinned.builds) if at_base else _move(pinned.builds, builds)
    elif at_base:
        yield Doubt(
            f"{pinned} pins torch now, but no file says which version it got at the base.",
            lambda old, _: _allows(unpinned, old),
        )
    else:
        yield _unpinned_doubt(unpinned, side)


def _substitute_builds(unpinned: Install, side: Side, other_side: Side) -> frozenset[str]:
    """Return the builds that an install without a pin gets from another file, if any."""
    holder = side.pin_holder(unpinned)
    if unpinned.torch:
        return holder.builds if holder and _is_locked_by(unpinned, holder) else frozenset()
    if holder and holder.is_main:
        return holder.builds
    moved_to = (pin for pin in side.pinned_installs if not other_side[pin.path, pin.group].builds)
    return frozenset(build for install in moved_to for build in install.builds)


def _diff_ranges(old: Install, new: Install, before: Side, after: Side) -> Iterator[Doubt]:
    """Doubt a changed range unless a lock fits it. For a new file, any pin in its range will do."""
    holder = after.pin_holder(new)
    if old.is_empty or not new.torch:
        if not new.is_empty and not (holder and _fits(new, holder)):
            yield _unpinned_doubt(new, after)
    elif not (holder and _is_locked_by(new, holder)):
        yield _unpinned_doubt(new, after)
    elif not ((old_holder := before.pin_holder(old)) and _is_locked_by(old, old_holder)):
        yield Doubt(f"{holder.path} did not fit {old} at the base, so the old torch is not known.")


def _unpinned_doubt(install: Install, side: Side) -> Doubt:
    requirement = ", ".join(sorted(map(str, install.torch)))
    holder = side.pin_holder(install)
    if not requirement:
        reason = f"{install} no longer pins torch. {PIN_IT}"
    elif holder and holder.locks(install):
        reason = _stale_lock_message(holder, install, requirement)
    else:
        reason = (
            f"{install} now allows a range of torch versions ({requirement}), and no lock picks "
            f"one. {PIN_IT}"
        )
    return Doubt(reason, lambda _, new: _allows(install, new))


def _diff_sources(old: Install, new: Install, before: Side, after: Side) -> Iterator[Doubt]:
    if old.sources == new.sources or new.is_empty:
        return
    holder = after.pin_holder(new)
    if holder and old.is_empty and set(new.sources) <= set(holder.sources):
        return
    changed = sorted(set(new.sources) - set(old.sources)) or [*old.sources]
    if holder and holder.locks(new):
        was_renewed = holder.path in after.tree.changed and not before[holder.path, ""].is_empty
        if not (was_renewed and _has_variants(holder, new)):
            yield Doubt(_stale_lock_message(holder, new, f"the index {_quote(changed[0])}"))
    elif bool(old.builds) == bool(new.builds):
        yield Doubt(
            f"{new} changes where packages come from ({_quote(changed[0])}), and gate cannot "
            f"tell which torch that gives. {NAME_IT}"
        )


def _diff_other_packages(old: Install, new: Install, after: Side) -> Iterator[Doubt]:
    """Doubt changes of other packages that can move a torch which has no exact pin."""
    added = sorted(new.other_packages - old.other_packages, key=str)
    removed = sorted(old.other_packages - new.other_packages, key=str)
    holder = after.pin_holder(new)
    if holder is None and not new.builds:
        for quoted in map(_quote, [*added, *removed]):
            yield Doubt(f"{new} changes {quoted}, which may move its unpinned torch. {PIN_IT}")
        return
    is_manifest = new.path.endswith(("pyproject.toml", "Pipfile", ".in"))
    is_locked = holder and holder.locks(new) and holder.folder == new.folder and is_manifest
    for package in added:
        if holder and holder is not new and _provides(holder, package):
            continue
        quoted = _quote(package)
        if holder and is_locked:
            yield Doubt(_stale_lock_message(holder, new, quoted))
        elif BUILT_FOR_ONE_TORCH.fullmatch(package.name):
            yield Doubt(f"{new} now asks for {quoted}, which brings its own torch. {PIN_IT}")


def _provides(holder: Install, package: Package) -> bool:
    """True if the holder has a version of the package that meets the requirement."""
    if not package.name.replace("-", "").isalnum():
        return True  # an address or an option, which has no name to look up
    versions = [other.version for other in holder.packages if other.name == package.name]
    return any(package.allows(version) if version else not package.versions for version in versions)


def _is_locked_by(install: Install, holder: Install) -> bool:
    origins = {package.origin for package in holder.torch}
    has_origins = all(
        any(origin.startswith(package.origin.partition("#")[0]) for origin in origins)
        for package in install.torch
    )
    is_current = _fits(install, holder) and has_origins and _has_variants(holder, install)
    return holder.locks(install) and is_current


def _fits(install: Install, holder: Install) -> bool:
    return any(_allows(install, build) for build in holder.builds)


def _has_variants(lock: Install, install: Install) -> bool:
    variants = variants_in(install.sources)
    return not variants or any(variant_of(build) in variants for build in lock.builds)


def _allows(install: Install, build: str) -> bool:
    """True if the build meets each unconditional requirement, and one with a marker if any."""
    always = [package.allows(build) for package in install.torch if not package.condition]
    by_marker = [package.allows(build) for package in install.torch if package.condition]
    return all(always) and (not by_marker or any(by_marker))


def _stale_lock_message(lock: Install, install: Install, requirement: str) -> str:
    return (
        f"{lock.path} is stale: it does not have {requirement}, which {install} asks for. "
        "Renew the lock, and commit it."
    )


def _quote(text: object) -> str:
    return repr(without_login(str(text))[:120])
