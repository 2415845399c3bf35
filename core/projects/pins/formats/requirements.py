"""Reads pip's requirements files, whose syntax most formats use, and Conda's, which embed one."""

import re
from collections.abc import Iterable, Sequence

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from torchtrend.errors import UsageError
from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    Declaration,
    Groups,
    Include,
    OpaqueLine,
    Package,
    declare_indexes,
    declare_package,
    without_login,
)
from torchtrend.projects.pins.formats.scripts import read_script
from torchtrend.projects.requirement_files import INCLUDE_LINE, requirement_lines

_INDEX = re.compile(r"(?:--(?:extra-)?index-url|--find-links|-i|-f)[\s=]*[\"']?([^\s\"']+)[\"']?")
_HARMLESS_OPTION = re.compile(r"--(trusted-host[\s=]+\S+|require-hashes|prefer-binary)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_WHEEL = re.compile(r"(?:\S*/)?(\w+)-\d[^/\s]*\.whl(#\S*)?(\s*;.*)?")
_FOLDER = re.compile(r"(?:file:)?(?P<path>\.[^\[\s]*|[\w-]+/[\w./-]*)(?:\[(?P<extras>.*)\])?")
_CONDA_TORCH = re.compile(r"(.*::)?(pytorch(-cpu|-gpu)?|libtorch|torchvision|torchaudio)(?![\w-])")
_CONDA_VARIANT = re.compile(r"(.*::)?(pytorch-(cuda|mutex)|cpuonly|cudatoolkit|cuda-version)\b")


def read_requirements(text: str) -> Groups:
    return {DEFAULT_GROUP: parse_requirements(requirement_lines(text))}


def read_conda_environment(text: str) -> Groups:
    """Read an environment.yml. Only a torch in its `pip` section is a wheel to measure."""
    document = yaml.safe_load(text)
    if not isinstance(document, dict) or "dependencies" not in document:
        return read_script(text)  # another tool's file of the same name
    entries = document["dependencies"] or []
    specs = [entry for entry in entries if isinstance(entry, str)]
    pip = [line for entry in entries if isinstance(entry, dict) for line in entry["pip"] or []]
    declarations = parse_requirements(requirement_lines("\n".join(pip)))
    declarations += [Package(f"{spec} (Conda)") for spec in specs]
    lines = []
    if torches := list(filter(_CONDA_TORCH.match, specs)):
        channels = f"channels: {document.get('channels', [])}"
        lines += [*torches, *filter(_CONDA_VARIANT.match, specs), channels]
        if not any(re.search(r"pytorch[\w-]*\s*==?\s*\d+\.\d+\.\d+", torch) for torch in torches):
            lines += specs  # any of them can move a range
    variables = document.get("variables") or {}
    lines += [f"{key}={value}" for key, value in variables.items() if re.match("PIP_|UV_", key)]
    return {DEFAULT_GROUP: [*declarations, *map(OpaqueLine, lines)]}


def parse_requirements(lines: Iterable[str]) -> list[Declaration]:
    texts = (_EDITABLE.sub("", line.strip()) for line in lines if line.strip())
    return [declaration for text in texts for declaration in _parse_line(text)]


def _parse_line(line: str) -> Sequence[Declaration]:
    if not line.startswith("--require-") and (include := INCLUDE_LINE.fullmatch(line)):
        if "://" in include["file"] or "$" in include["file"]:
            return [OpaqueLine(line)]
        return [Include(include["file"], must_exist=True)]
    if line.startswith("-"):
        other_options = _HARMLESS_OPTION.sub("", _INDEX.sub("", line)).strip()
        return declare_indexes(*_INDEX.findall(line), other_options)
    if wheel := _WHEEL.fullmatch(line):
        line = f"{wheel[1]} @ {line.replace(';', ' ;')}"
    elif folder := _FOLDER.fullmatch(line):
        groups = [DEFAULT_GROUP, *re.findall(r"[\w.-]+", folder["extras"] or "")]
        paths = [f"{folder['path']}/{name}" for name in ("pyproject.toml", "setup.py", "setup.cfg")]
        return [Include(path, group) for path in paths for group in groups]
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return [_parse_other_line(line)]
    versions, marker = str(requirement.specifier), str(requirement.marker or "")
    return declare_package(requirement.name, versions, requirement.url or "", marker)


def _parse_other_line(line: str) -> Declaration:
    """Declare a line that is no valid requirement, such as a git URL or one with a variable."""
    text = without_login(line)
    if re.match(r"torch\s*[=<>~!][^$]*$", line, re.IGNORECASE):
        raise UsageError(f"{text[:80]!r} is not a requirement. Write torch==2.8.0.")
    if re.search(r"(?<![\w-])(py)?torch(vision|audio)?(?![\w/]|-[a-z])|^\$|/pytorch/", line, re.I):
        return OpaqueLine(line)
    return Package(text)
