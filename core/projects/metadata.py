"""What a package says of itself, as far as that can be read without running its code."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.text_files import read_text, read_toml

_EXTRA_CLAUSE = re.compile(r"""\bextra *== *["']([^"']*)["']""")
_BUILDS_EXTENSIONS = re.compile(rb"ext[-_]modules|cpp_extension|scikit.build|mesonpy|maturin")
_WRITES_VERSION = re.compile(rb"""\b(write_to|version[-_]file)["']? *[=:]""")


@dataclass(frozen=True)
class Metadata:
    name: str = ""
    version: str = ""
    python: str = ""  # `requires-python`
    requires: tuple[str, ...] = ()
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    # By group and name, the `module:function` of each entry point.
    entry_points: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    file: str = ""  # that declares it
    tree: Path | None = None  # its sources on this disk
    is_package: bool = True  # a member of a workspace may only list dependencies

    @property
    def scripts(self) -> Mapping[str, str]:
        return self.entry_points.get("console_scripts", {})


def static_metadata(folder: Path) -> Metadata | None:
    """Return the metadata of a source tree, or None if only its build backend can tell it."""
    document = read_toml(folder / PYPROJECT)
    table, poetry = document.get("project"), document.get("tool", {}).get("poetry", {})
    if "dependencies" in poetry:
        return _poetry_metadata(folder, table or {}, poetry)
    if table is None:
        return None if _setup_file(folder) else Metadata()
    if {"dependencies", "optional-dependencies"} & set(table.get("dynamic", [])):
        return None
    is_package = document.get("tool", {}).get("uv", {}).get("package") is not False
    return replace(declared_metadata(table), is_package=is_package)


def declared_metadata(table: Mapping[str, Any]) -> Metadata:
    """Return what the table `[project]` says."""
    extras = table.get("optional-dependencies", {})
    return Metadata(
        name=table.get("name", ""),
        version=str(table.get("version", "")),
        python=str(table.get("requires-python", "")),
        requires=tuple(table.get("dependencies", [])),
        extras={canonicalize_name(name): tuple(texts) for name, texts in extras.items()},
        entry_points={**table.get("entry-points", {}), "console_scripts": table.get("scripts", {})},
        file=PYPROJECT if table else "",
    )


def built_metadata(distribution: Distribution, file: str = "") -> Metadata:
    """Return the metadata that a build backend has written."""
    fields, entry_points = distribution.metadata.json, dict[str, dict[str, str]]()
    for entry in distribution.entry_points:
        entry_points.setdefault(entry.group, {})[entry.name] = entry.value
    requires, extras = _by_extra(distribution.requires or [], fields.get("provides_extra", []))
    python = str(fields.get("requires_python", ""))
    return Metadata(
        distribution.name, distribution.version, python, requires, extras, entry_points, file
    )


def declaring_file(folder: Path) -> str:
    return _setup_file(folder) or PYPROJECT


def has_extension(folder: Path) -> bool:
    """True if building the source tree compiles something."""
    return any(map(_BUILDS_EXTENSIONS.search, _build_settings(folder)))


def generates_files(folder: Path) -> bool:
    """True if building the source tree adds an extension to it, or a module with its version."""
    return has_extension(folder) or any(map(_WRITES_VERSION.search, _build_settings(folder)))


def poetry_groups(folder: Path) -> dict[str, list[str]]:
    package = _poetry_package(folder)
    return {
        name: list(_poetry_requirements(package, name))
        for name in package.dependency_group_names(include_optional=True) - {"main"}
    }


def _build_settings(folder: Path) -> list[bytes]:
    files = filter(Path.is_file, [folder / "setup.py", folder / PYPROJECT])
    return [file.read_bytes() for file in files]


def _setup_file(folder: Path) -> str | None:
    if (folder / "setup.py").is_file():
        return "setup.py"
    config = folder / "setup.cfg"  # which often holds only the settings of other tools
    return config.name if config.is_file() and "[options" in read_text(config) else None


def _poetry_metadata(folder: Path, table: Mapping[str, Any], poetry: Mapping[str, Any]) -> Metadata:
    package = _poetry_package(folder)
    requires, extras = _by_extra(list(_poetry_requirements(package, "main")), package.extras)
    scripts = {k: v for k, v in poetry.get("scripts", {}).items() if isinstance(v, str)}
    declared = declared_metadata(table)
    entry_points = {**poetry.get("plugins", {}), **declared.entry_points}
    entry_points["console_scripts"] = {**scripts, **declared.scripts}
    python = "" if "||" in (text := str(package.python_constraint)) else text.strip("*")
    python = f"=={python}" if python[:1].isdecimal() else python
    name = declared.name or poetry.get("name", "")
    metadata = Metadata(
        name, package.version.text, python, requires, extras, entry_points, PYPROJECT
    )
    return replace(metadata, is_package=poetry.get("package-mode") is not False)


def _poetry_package(folder: Path) -> Any:
    from poetry.core.factory import Factory
    from poetry.core.packages.project_package import ProjectPackage
    from poetry.core.pyproject.toml import PyProjectTOML

    # Poetry's own loader would refuse a byte-order mark, and mistakes that do not concern packages.
    pyproject = PyProjectTOML(folder / PYPROJECT)
    pyproject._data = document = read_toml(pyproject.path)
    table = document["tool"]["poetry"] | document.get("project", {})
    try:
        package = ProjectPackage(table.get("name", "project"), table.get("version", "0"))
        Factory.configure_package(package, pyproject, folder)
    except Exception as error:  # it raises many kinds
        raise UsageError(f"Poetry cannot read {pyproject.path}: {error}") from None
    return package


def _poetry_requirements(package: Any, group: str) -> Iterator[str]:
    if package.has_dependency_group(group):
        for dependency in package.dependency_group(group).dependencies_for_locking:
            if not dependency.is_optional() or dependency.in_extras:
                editable = "-e " if dependency.is_directory() and dependency.develop else ""
                yield editable + _without_gaps(dependency).to_pep_508()


def _without_gaps(dependency: Any) -> Any:
    """Widen `^1 || ^3` to one range, since a requirement cannot say "or"."""
    from poetry.core.constraints.version import VersionRange

    if "||" not in dependency.base_pep_508_name:
        return dependency
    first, *_, last = dependency.constraint.ranges
    whole = VersionRange(first.min, last.max, first.include_min, last.include_max)
    return dependency.with_constraint(whole)


def _by_extra(
    texts: Collection[str], names: Collection[str]
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """Split requirements into those that always hold, and those of each extra."""
    extras: dict[str, tuple[str, ...]] = {canonicalize_name(name): () for name in names}
    for text in texts:
        for extra in map(canonicalize_name, _EXTRA_CLAUSE.findall(text)):
            chosen = _EXTRA_CLAUSE.sub('python_version != "0"', text)
            chosen = re.sub(r' *; *python_version != "0"$', "", chosen)
            extras[extra] = (*extras.get(extra, ()), chosen)
    return tuple(text for text in texts if not _EXTRA_CLAUSE.search(text)), extras
