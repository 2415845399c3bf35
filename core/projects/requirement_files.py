"""Reads requirements files, and single requirements, as pip takes them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.direct import ARCHIVES, Direct, from_address
from torchtrend.projects.sources import SourceReader
from torchtrend.projects.text_files import read_text
from torchtrend.secrets import mask

INCLUDE_LINE = re.compile(
    r"(?!--require-hashes)--?(?P<kind>requirement|constraint|r|c)[\s=]*"
    r"""(?P<quote>["']?)(?P<file>.+)(?P=quote)"""
)
_EDITABLE = re.compile(r"(-e|--editable)[\s=]*")
# Under conda, `pip freeze` gives the folder in which a package was built in place of its version.
_CONDA_BUILD = re.compile(r" @ file:///\S*_\d{13}/work\S*")
_ADDRESS = re.compile(
    r"""(?P<quote>["']?)(?P<address>.+?)(\[(?P<extras>[^\]]*)\])?(?P=quote)(\s*;(?P<marker>.+))?"""
)


@dataclass(frozen=True)
class Line:
    text: str
    is_constraint: bool = False  # it limits a package's version without asking for the package


@dataclass(frozen=True)
class Unnamed:
    """A requirement that is only an address. Its `#egg=` or its wheel may tell its name."""

    direct: Direct
    name: str
    extras: frozenset[str]
    marker: Marker | None


def requirement_lines(text: str) -> Iterator[str]:
    """Yield the joined lines of a requirements file, without comments and per-package options."""
    uncommented = re.sub(r"(^|[^\S\n])#.*", "", text.replace("\xa0", " "), flags=re.MULTILINE)
    for line in re.sub(r"\\[ \t]*(\n|$)", " ", uncommented).splitlines():
        yield re.sub(r"\s--(hash|config-settings|global-option)[=\s].*", "", line).strip()


def file_lines(
    file: Path, top: Path, reader: SourceReader, parents: tuple[Path, ...] = ()
) -> Iterator[Line]:
    """Yield the requirements of a file and of those that it includes. `reader` gets each line."""
    # `uv pip compile` leaves the indexes of requirements.in out of requirements.txt.
    if file.suffix == ".txt" and (source := file.with_suffix(".in")).is_file():
        for line in requirement_lines(read_text(source)):
            if line.startswith("-"):
                reader.read_requirement_line(line, source, top)
    yield from listed_lines(requirement_lines(read_text(file)), file, top, reader, parents)


def listed_lines(
    lines: Iterable[str],
    file: Path,
    top: Path,
    reader: SourceReader,
    parents: tuple[Path, ...] = (),
) -> Iterator[Line]:
    """Yield the requirements among the lines of a file, in a project whose folder is `top`."""
    for line in (_CONDA_BUILD.sub("", line) for line in lines):
        if include := INCLUDE_LINE.fullmatch(line):
            if (
                included := (file.parent / include["file"].removeprefix("file:")).resolve()
            ) not in parents:
                for inner in file_lines(included, top, reader, (*parents, included)):
                    yield Line(inner.text, inner.is_constraint or include["kind"].startswith("c"))
            continue
        reader.read_requirement_line(line, file, top)
        if _EDITABLE.match(line) or (line and not line.startswith("-")):
            yield Line(re.split(r"\s+(?=--[a-z]|-[fi]\s)", line)[0])


def parse_requirement(text: str, folder: Path) -> Requirement | Unnamed:
    """Read a requirement by name, or one by address, whose path starts at `folder`."""
    bare = _EDITABLE.sub("", text, count=1) if _EDITABLE.match(text) else text
    try:
        if not (match := _ADDRESS.fullmatch(bare)) or not _is_address(
            match["address"], bare != text
        ):
            return named_requirement(bare)
        marker = Marker(match["marker"]) if match["marker"] else None
    except (InvalidMarker, InvalidRequirement):
        raise UsageError(
            f"The project's dependency {mask(text)[:200]!r} cannot be read. "
            "Write it like numpy==2.2.6."
        ) from None
    name = re.search(r"[#&]egg=([\w.-]+)|(\w+)-[^/]+\.whl(#|$)", match["address"])
    extras = frozenset(re.findall(r"[\w.-]+", match["extras"] or ""))
    direct = from_address(match["address"], folder, editable=bare != text)
    return Unnamed(direct, canonicalize_name(name[1] or name[2]) if name else "", extras, marker)


def named_requirement(text: str) -> Requirement:
    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _is_address(text: str, is_editable: bool) -> bool:
    if re.match(r"[\w.-]+ *(\[.*\])? *@", text):
        return False
    return is_editable or text.startswith(".") or "/" in text or text.endswith(ARCHIVES)
