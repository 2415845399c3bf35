"""Which torch a project pins, and how that differs from a commit to the working tree."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from torchtrend.errors import UsageError
from torchtrend.model.build_specs import IndexSpec, parse_spec
from torchtrend.projects import refs
from torchtrend.projects.dependencies import INCLUDE, requirement_lines
from torchtrend.projects.project import PYPROJECT, Project, decoded, parsed_toml, read_text

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
REQUIREMENTS = re.compile(r"([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|lock)")

Pins = dict[str, set[str]]  # by file, each as a build's name, or as a range such as "(>=2.1)"


@dataclass(frozen=True)
class Upgrade:
    """Both are builds as `compare` takes them. They are equal where torch has not changed."""

    old: str
    new: str


def upgrade(project: Project, commit: str, files: Sequence[str], device_type: str) -> Upgrade:
    """Only `files` are read, or if there are none, all the usual ones."""
    folder = project.folder
    if not files:
        here = [*folder.glob("*"), *folder.glob("requirements/*")]
        names = {*refs.files_at(folder, commit), *(str(one.relative_to(folder)) for one in here)}
        usual = filter(REQUIREMENTS.fullmatch, sorted(names))
        files = [*LOCKS, PYPROJECT, *usual, *project.table.requirements]

    def committed(name: str) -> str | None:
        content = refs.content_at(folder, commit, name)
        return None if content is None else decoded(content, f"{name} at {commit[:8]}")

    def current(name: str) -> str | None:
        return read_text(folder / name) if (folder / name).is_file() else None

    sides = _pins(files, committed), _pins(files, current)
    changed = [name for name in sides[0] | sides[1] if sides[0].get(name) != sides[1].get(name)]
    old, new = (_exact(pins, changed) for pins in sides)
    ranges = [name for name in changed if name in sides[1]]
    if ranges and not new and not any(Path(name).name in LOCKS for name in sides[1]):
        raise _unpinned(f"{ranges[0]} now allows a range of torch versions, and no lock picks one")
    old, new = old or _exact(sides[0], sides[0]), new or _exact(sides[1], sides[1])
    for pins, where in [(new, f"in {folder}"), (old, f"at the base, commit {commit[:8]}")]:
        if not pins:
            raise _unpinned(f"No file pins a version of torch {where}")
    if old == new:
        same = max(new, key=Version)
        return Upgrade(same, same)
    return Upgrade(_one(old - new or old, device_type), _one(new - old or new, device_type))


def _unpinned(what: str) -> UsageError:
    return UsageError(
        f"{what}. Pin it, as in torch==2.8.0, or name the file that does with --pins. "
        "To choose the two versions yourself, run `torchtrend compare OLD NEW --strict`."
    )


def _exact(pins: Pins, files: Iterable[str]) -> set[str]:
    found = set()
    for pin in (pin for name in files for pin in pins.get(name, ())):
        with suppress(UsageError):
            found |= {pin} if isinstance(parse_spec(pin), IndexSpec) else set()
    return found


def _one(pins: Collection[str], device_type: str) -> str:
    """A lock lists one release several times where platforms get different variants of it."""
    precise = {pin for pin in pins if not any(other.startswith(f"{pin}.") for other in pins)}
    releases = {pin.partition("+")[0] for pin in precise}
    if len(releases) > 1:
        raise UsageError(
            f"The change involves several pins of torch at once ({', '.join(sorted(pins))}). Name "
            "the file that counts with --pins, or run `torchtrend compare OLD NEW --strict`."
        )
    (release,) = releases
    suited = [
        pin for pin in precise if "+" in pin and pin.endswith("+cpu") == (device_type == "cpu")
    ]
    return next((its[0] for its in (list(precise), suited) if len(its) == 1), release)


def _pins(files: Iterable[str], read: Callable[[str], str | None]) -> Pins:
    found: Pins = {}
    waiting = list(files)
    while waiting:
        if (name := os.path.normpath(waiting.pop(0))) in found:
            continue
        text, file = read(name) or "", Path(name)
        if file.name in LOCKS or file.suffix == ".toml":
            lines = list(_in_toml(parsed_toml(text, name)))
        else:
            lines = list(requirement_lines(text))
            included = filter(None, map(INCLUDE.fullmatch, lines))
            waiting += [str(file.parent / one["file"]) for one in included]
        found[name] = set(filter(None, map(_pin, lines)))
    return {name: pins for name, pins in found.items() if pins}


def _in_toml(document: dict[str, Any]) -> Iterator[str]:
    """Of a lock, or of pyproject.toml."""
    for package in [*document.get("package", []), *document.get("packages", [])]:
        if isinstance(package, dict) and "version" in package:
            yield f"{package.get('name')}=={package['version']}"
    own = document.get("project", {})
    groups = own.get("optional-dependencies", {}) | document.get("dependency-groups", {})
    for members in [own.get("dependencies", []), *groups.values()]:
        yield from (one for one in members if isinstance(one, str))


def _pin(line: str) -> str | None:
    """None for a line that is not about torch on this operating system."""
    try:
        wanted = Requirement(f"torch @ {line}" if re.match(r"\S*/torch-\S+\.whl", line) else line)
    except InvalidRequirement:
        if re.match(r"torch\s*[=<>~!]", line, re.IGNORECASE):
            raise UsageError(f"{line[:80]!r} is not a requirement. Write torch==2.8.0.") from None
        return None
    by_system = re.search("sys_platform|platform_system", str(wanted.marker))
    if canonicalize_name(wanted.name) != "torch" or (
        by_system and wanted.marker and not wanted.marker.evaluate()
    ):
        return None
    with suppress(InvalidWheelFilename, InvalidVersion):
        if wanted.url:
            return str(parse_wheel_filename(unquote(Path(urlsplit(wanted.url).path).name))[1])
        for one in wanted.specifier:
            if one.operator in ("==", "===") and one.version.endswith(".*"):
                return one.version.removesuffix(".*")
            if one.operator in ("==", "==="):  # to pip 2.8 is 2.8.0, and not its newest patch
                return re.sub(r"^\d+\.\d+(?=\+|$)", r"\g<0>.0", str(Version(one.version)))
            if one.operator == "~=" and len(release := Version(one.version).release) > 2:
                return f"{release[0]}.{release[1]}"
    return f"({wanted.url or wanted.specifier})"
