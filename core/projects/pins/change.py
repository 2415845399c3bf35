"""Turns the differences between a project's installs into the two builds to compare."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchtrend.errors import UsageError
from torchtrend.projects.pins.declarations import variant_of
from torchtrend.projects.pins.install_diff import Doubt, Move, diff_install
from torchtrend.projects.pins.installs import Install, Side
from torchtrend.projects.pins.trees import read_trees
from torchtrend.projects.project import Project
from torchtrend.projects.text_files import NotUtf8Error

BY_HAND = "To choose the two builds yourself, run `torchtrend compare OLD NEW --strict`."
_NO_INDEX = re.compile(r"^(git\+|file:|[./~])|\.(whl|zip|tar\.gz)(#|$)")  # as a package's origin
_TORCH_FILE = re.compile(r"torch-\d.*\.(whl|tar\.gz)|(py)?torch")  # a wheel, or a submodule


@dataclass(frozen=True)
class Upgrade:
    """Two builds as `compare` takes them. They are equal if torch has not changed."""

    old: str
    new: str


def upgrade(project: Project, commit: str, files: Sequence[str], device_type: str) -> Upgrade:
    """Compare the working tree with `commit`. Only `files` are read, or else all the usual ones.

    Raises `UsageError` where torch may have changed and the two builds are not known.
    """
    try:
        before, after = (Side(tree, files) for tree in read_trees(project.folder, commit))
    except NotUtf8Error as error:
        advice = "gate reads the base too, so merge that fix first."
        raise UsageError(f"{error} {advice} {BY_HAND}") from None
    keys = sorted(before.installs.keys() | after.installs.keys())
    differences = [difference for key in keys for difference in diff_install(key, before, after)]
    moves = [_narrow_to_device(move, device_type) for move in differences if isinstance(move, Move)]
    doubts = [doubt for doubt in differences if isinstance(doubt, Doubt)]
    doubts += _doubts_from_other_files(after)
    change = _merge_moves(moves, device_type) if moves else None
    for doubt in doubts:
        if not (change and doubt.is_part_of(change.old, change.new)):
            raise UsageError(f"{doubt.reason} {BY_HAND}")
    if change:
        return change
    build = _current_build(after, device_type)
    return Upgrade(build, build)


def torch_at(project: Project, commit: str, device_type: str) -> tuple[str | None, SpecifierSet]:
    """Return the build that a commit pins, if any, and the versions that it allows."""
    side, allowed = Side(read_trees(project.folder, commit)[0], []), SpecifierSet()
    holder = side.pin_holder(_file_in_project(side))
    for install in [holder] if holder else side.installs.values():
        for package in install.torch if holder or install.is_main else ():
            if _NO_INDEX.search(package.origin):
                raise UsageError(f"{install} asks for {package}, which is no release.")
            allowed &= "" if package.condition else package.versions
    return _current_build(side, device_type) if holder or side.problems else None, allowed


def _doubts_from_other_files(after: Side) -> Iterator[Doubt]:
    """Yield a doubt for each changed file that can change torch without declaring a package."""
    for path in sorted(after.tree.changed & after.tree.paths):
        name = PurePosixPath(path).name
        if _TORCH_FILE.fullmatch(name):
            yield Doubt(f"{path} has changed, and may be a build of torch.")
        if name == ".python-version":
            for install in after.pinned_installs:
                if len(install.torch) > 1 and any(package.condition for package in install.torch):
                    yield Doubt(f"{path} has changed, and {install} picks torch by markers.")


def _merge_moves(moves: list[Move], device_type: str) -> Upgrade:
    old = {build for move in moves for build in move.old}
    new = {build for move in moves for build in move.new}
    change = Upgrade(_choose_build(old, device_type), _choose_build(new, device_type))
    if change.old == change.new:
        raise _several_pins_error(old | new)
    return change


def _narrow_to_device(move: Move, device_type: str) -> Move:
    """Keep only this device's variants of a lock, since others may be at other releases."""
    old, new = (_builds_for_device(builds, device_type) for builds in (move.old, move.new))
    if not (old and new):
        return move
    if shared := {variant_of(build) for build in old} & {variant_of(build) for build in new}:
        old = [build for build in old if variant_of(build) == max(shared)]
        new = [build for build in new if variant_of(build) == max(shared)]
    return Move(frozenset(old), frozenset(new))


def _builds_for_device(builds: Collection[str], device_type: str) -> list[str]:
    prefix = "cpu" if device_type == "cpu" else "cu"
    return [build for build in builds if variant_of(build).startswith(prefix)]


def _release(build: str) -> str:
    return build.partition("+")[0]


def _file_in_project(side: Side) -> Install:
    return Install(str(side.tree.project / "-"), "")


def _current_build(side: Side, device_type: str) -> str:
    """Return the build that the project pins."""
    holder = side.pin_holder(_file_in_project(side))
    builds = holder.builds if holder else side.builds
    if not builds:
        if side.problems:
            raise side.problems[0]
        raise UsageError(
            f"No file pins a version of torch in {side.tree.top / side.tree.project}. Pin it, as "
            f"in torch==2.8.0, or name the file that does with --pins. {BY_HAND}"
        )
    newest = _release(max(builds, key=Version))
    return _choose_build([build for build in builds if _release(build) == newest], device_type)


def _choose_build(builds: Collection[str], device_type: str) -> str:
    """Return the one variant of a release that suits the device, or else the plain release."""
    releases = set(map(_release, builds))
    precise = {r for r in releases if not any(other.startswith(f"{r}.") for other in releases)}
    if len(precise) > 1:
        raise _several_pins_error(builds)
    (release,) = precise
    variants = [build for build in builds if _release(build) == release]
    if len(variants) > 1:
        variants = _builds_for_device(variants, device_type)
    return variants[0] if len(variants) == 1 else release


def _several_pins_error(builds: Collection[str]) -> UsageError:
    return UsageError(
        f"The change involves several pins of torch at once ({', '.join(sorted(builds))}). "
        f"Name the file that counts with --pins. {BY_HAND}"
    )
