"""Reads the packages of a conda environment.yml, to install them from an index.

A conda name may be a stranger's on PyPI, or no Python package at all. So only those are taken that
are well known, or that the project imports by that very name from a public channel.
"""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.package_names import PACKAGE_OF_MODULE
from torchtrend.projects.source_files import source_files
from torchtrend.projects.text_files import read_text
from torchtrend.projects.torch_packages import IN_EVERY_ENVIRONMENT

FILES = ("environment.yml", "environment.yaml")
SUFFIXES = (".yml", ".yaml")
_PUBLIC_CHANNELS = {"defaults", "nodefaults", "anaconda", "conda-forge", "pytorch", "nvidia", "pyg"}
_RENAMED = {
    "matplotlib-base": "matplotlib",
    "opencv": "opencv-python-headless",
    "py-opencv": "opencv-python-headless",
    "pyg": "torch-geometric",
    "pytables": "tables",
    "python-graphviz": "graphviz",
}
# conda has a program or a C library under these names, though a module has them too.
_NOT_PYTHON = {*sys.stdlib_module_names, "ffmpeg", "git", "graphviz", "sox", "zstd"}
_KNOWN = {*PACKAGE_OF_MODULE.values(), *IN_EVERY_ENVIRONMENT}
_COMES_WITH_A_BUILD = re.compile(r"pip|pytorch(-cpu|-gpu|-cuda|-mutex)?|cpuonly|cuda.*|cudnn|mkl.*")
_SPEC = re.compile(r"(?:(?P<channel>\S+)::)?(?P<name>[\w.-]+)\s*(?P<versions>.*)")


@dataclass
class CondaFile:
    packages: dict[str, str] = field(default_factory=dict)  # the versions, by name on the index
    pip_lines: list[str] = field(default_factory=list)
    python: str = ""
    left_out: list[str] = field(default_factory=list)


def read_conda_file(file: Path, project: Path) -> CondaFile:
    try:
        document = yaml.safe_load(read_text(file)) or {}
        return _read(document.get("dependencies") or [], document.get("channels") or [], project)
    except (yaml.YAMLError, AttributeError, TypeError):
        raise UsageError(f"{file} cannot be read as a conda environment. Correct it.") from None


def _read(entries: list[str | dict[str, list[str]]], channels: list[str], top: Path) -> CondaFile:
    conda, imported = CondaFile(), _imported_modules(top) - _NOT_PYTHON
    for entry in entries:
        if isinstance(entry, dict):
            conda.pip_lines += map(str.strip, entry.get("pip") or [])
        elif spec := _SPEC.fullmatch(entry.strip()):
            name, versions = canonicalize_name(spec["name"]), _specifier(spec["versions"])
            is_public = _PUBLIC_CHANNELS.issuperset(
                [spec["channel"]] if spec["channel"] else channels
            )
            if name == "python":
                conda.python = re.sub(r"^(==\d+\.\d+)\..*", r"\1.*", versions)
            elif name in _RENAMED or name in _KNOWN or (is_public and name in imported):
                conda.packages[_RENAMED.get(name, name)] = versions
            elif not _COMES_WITH_A_BUILD.fullmatch(name):
                conda.left_out.append(spec["name"])
    return conda


def _specifier(versions: str) -> str:
    """Return conda's versions as pip writes them, without the build string."""
    if fuzzy := re.fullmatch(r"={0,2}\s*(\d+(?:\.\d+)*)(\.?\*)?([=\s].*)?", versions):
        return f"=={fuzzy[1]}.*"
    try:
        return str(SpecifierSet(versions))
    except InvalidSpecifier:
        return ""


def _imported_modules(folder: Path) -> set[str]:
    files = (file for file in source_files(folder) if file.suffix in (".py", ".ipynb"))
    statement = re.compile(rb'^[ \t"]*(?:from|import) +(\w+)', re.MULTILINE)
    return {
        canonicalize_name(module.decode())
        for file in files
        for module in statement.findall(file.read_bytes())
    }
