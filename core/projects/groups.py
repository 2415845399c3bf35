"""Reads a project's dependency groups, in the standard's form and in those of its tools."""

import re
from collections.abc import Sequence

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.metadata import poetry_groups
from torchtrend.projects.project import PYPROJECT, Project


def group_requirements(project: Project, name: str) -> Sequence[str] | None:
    """Return the requirements of a group and of those that it includes, if there is one."""
    standard = project.value("dependency-groups") or {}
    if canonicalize_name(name) in map(canonicalize_name, standard):
        groups = {key: [*map(_as_standard, entries)] for key, entries in standard.items()}
        try:
            return resolve_dependency_groups(groups, name)
        except ExceptionGroup as errors:
            reason = str(errors.exceptions[0]).partition("\n")[0]
            raise UsageError(f"{project.folder / PYPROJECT}: the group {name}: {reason}") from None
    others = dict(project.value("tool", "pdm", "dev-dependencies") or {})
    if texts := project.value("tool", "uv", "dev-dependencies"):
        others["dev"] = texts
    if {"group", "dev-dependencies"} & set(project.value("tool", "poetry") or ()):
        others |= poetry_groups(project.folder)
    return {canonicalize_name(key): texts for key, texts in others.items()}.get(
        canonicalize_name(name)
    )


def _as_standard(entry: str | dict[str, str]) -> str | dict[str, str]:
    """Rewrite an editable entry, which PDM allows and the standard does not."""
    if not isinstance(entry, str):
        return entry
    return re.sub(r"^-e +(\S+)#egg=([\w.-]+(?:\[.*\])?)", r"\2 @ \1", entry).removeprefix("-e ")
