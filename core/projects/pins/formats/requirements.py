"""Reads pip's requirements files, whose syntax most other formats use too."""

import re
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from torchtrend.errors import UsageError
from torchtrend.projects.dependencies import INCLUDE_LINE, requirement_lines
from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    Declaration,
    Groups,
    Include,
    Package,
    declare_indexes,
    declare_package,
    merge,
    without_login,
)

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_INDEX = re.compile(r"(?:--(?:extra-)?index-url|--find-links|-i|-f)[\s=]*[\"']?([^\s\"']+)[\"']?")
_HARMLESS_OPTION = re.compile(r"--(trusted-host[\s=]+\S+|require-hashes|prefer-binary)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_WHEEL = re.compile(r"(?:\S*/)?(\w+)-\d[^/\s]*\.whl(#\S*)?(\s*;.*)?")
_FOLDER = re.compile(r"(?:file:)?(?P<path>\.[^\[\s]*|[\w-]+/[\w./-]*)(?:\[(?P<extras>.*)\])?")


def read_requirements(text: str) -> Groups:
    return {DEFAULT_GROUP: parse_requirements(requirement_lines(text))}


def parse_requirements(lines: Iterable[str]) -> Declaration:
    return merge(_parse_line(_EDITABLE.sub("", line.strip())) for line in lines if line.strip())


def _parse_line(line: str) -> Declaration:
    if not line.startswith("--require-") and (include := INCLUDE_LINE.fullmatch(line)):
        if "://" in include["file"] or "$" in include["file"]:
            return Declaration(opaque_lines=(line,))
        return Declaration(includes=(Include(include["file"], must_exist=True),))
    if line.startswith("-"):
        other_options = _HARMLESS_OPTION.sub("", _INDEX.sub("", line)).strip()
        return declare_indexes(*_INDEX.findall(line), other_options)
    if wheel := _WHEEL.fullmatch(line):
        line = f"{wheel[1]} @ {line.replace(';', ' ;')}"
    elif folder := _FOLDER.fullmatch(line):
        groups = [DEFAULT_GROUP, *re.findall(r"[\w.-]+", folder["extras"] or "")]
        paths = [f"{folder['path']}/{manifest}" for manifest in MANIFESTS]
        return Declaration(includes=tuple(Include(path, g) for path in paths for g in groups))
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return _parse_other_line(line)
    versions, marker = str(requirement.specifier), str(requirement.marker or "")
    return declare_package(requirement.name, versions, requirement.url or "", marker)


def _parse_other_line(line: str) -> Declaration:
    """Declare a line that is no valid requirement, such as a git URL or one with a variable."""
    text = without_login(line)
    if re.match(r"torch\s*[=<>~!][^$]*$", line, re.IGNORECASE):
        raise UsageError(f"{text[:80]!r} is not a requirement. Write torch==2.8.0.")
    if re.search(r"(?<![\w-])(py)?torch(vision|audio)?(?![\w/]|-[a-z])|^\$|/pytorch/", line, re.I):
        return Declaration(opaque_lines=(line,))
    return Declaration(packages=(Package(text),))
