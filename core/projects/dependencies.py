"""The packages that a project needs, without the pins that would tie it to one torch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.project import PYPROJECT, Project
from torchtrend.projects.sources import SourceReader, Sources
from torchtrend.projects.text_files import read_text, read_toml
from torchtrend.secrets import mask

# These are compiled against one torch, so each build gets the release that suits it.
TIED_TO_TORCH = frozenset({"torchvision", "torchaudio", "torchtext", "xformers"})
# Each torch pins these exactly, and `pip freeze` lists them beside it.
PART_OF_TORCH = re.compile(
    r"torch|torchtrend|(pytorch-)?triton|cuda-(bindings|pathfinder|toolkit)|nvidia-(cuda-.*|"
    r"(cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)"
    r"(-cu\d+)?)"
)
# Each torch needs its own range of these, so a project's pin on one is only a preference.
NEEDED_BY_TORCH = frozenset(
    {
        "filelock",
        "fsspec",
        "jinja2",
        "mpmath",
        "networkx",
        "setuptools",
        "sympy",
        "typing-extensions",
    }
)
IN_EVERY_ENVIRONMENT = NEEDED_BY_TORCH | {"numpy"}
INCLUDE_LINE = re.compile(
    r"(?!--require-hashes)--?(?P<kind>requirement|constraint|r|c)[\s=]*"
    r"""(?P<quote>["']?)(?P<file>.+)(?P=quote)"""
)
TEST_GROUPS = ("test", "tests", "testing", "dev")  # tests get the first of these that exists


@dataclass(frozen=True)
class Dependencies:
    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()  # `name==version`, used unless a build rules it out
    problem: str | None = None  # why they cannot be installed
    sources: Sources = field(default_factory=Sources)


class _Line(NamedTuple):
    text: str
    is_constraint: bool = False  # it limits a package's version without asking for the package


def dependencies(project: Project, *, for_tests: bool = False) -> Dependencies:
    required, versions, reader = set[str](), dict(_locked_versions(project)), SourceReader()
    try:
        lines = list(_project_lines(project, for_tests, reader))
        sources = _read_sources(project, reader)
        for text, is_constraint in lines:
            if (requirement := _parse_requirement(text, project, sources)) is None:
                continue
            if requirement.name in NEEDED_BY_TORCH or is_constraint:
                for clause in requirement.specifier:
                    if clause.operator == "==" and "*" not in clause.version:
                        versions[requirement.name] = clause.version
            if requirement.name in NEEDED_BY_TORCH | TIED_TO_TORCH:
                requirement.specifier, requirement.url = SpecifierSet(), None
            if not is_constraint:
                required.add(str(requirement))
    except UsageError as error:
        return Dependencies(problem=str(error))
    pins = (f"{name}=={versions[name]}" for name in versions if not comes_with_torch(name))
    return Dependencies(tuple(sorted(required)), tuple(sorted(pins)), sources=sources)


def comes_with_torch(name: str) -> bool:
    """True if each build brings its own version of the package, whatever the project says."""
    return name in TIED_TO_TORCH or bool(PART_OF_TORCH.fullmatch(name))


def requirement_lines(text: str) -> Iterator[str]:
    """Yield the joined lines of a requirements file, without comments and per-package options."""
    uncommented = re.sub(r"(^|[^\S\n])#.*", "", text.replace("\xa0", " "), flags=re.MULTILINE)
    for line in re.sub(r"\\[ \t]*(\n|$)", " ", uncommented).splitlines():
        yield re.sub(r"\s--(hash|config-settings|global-option)[=\s].*", "", line).strip()


def _read_sources(project: Project, reader: SourceReader) -> Sources:
    def is_never_private(name: str) -> bool:
        return name in IN_EVERY_ENVIRONMENT or comes_with_torch(name)

    reader.read_project_files(project.folder, is_never_private)
    sources = reader.result()
    assigned = (
        (name, source)
        for name, source in sources.assigned
        if not comes_with_torch(name) and not _is_project(name, project)
    )
    return replace(sources, assigned=tuple(assigned))


def _project_lines(project: Project, for_tests: bool, reader: SourceReader) -> Iterator[_Line]:
    """Yield the project's requirements, and pass each line of a requirements file to `reader`."""
    files = [project.folder / name for name in project.table.requirements]
    lines = list(map(_Line, project.package.dependencies))
    if not files and (file := project.folder / "requirements.txt").is_file():
        file_lines = list(_file_lines(file, project, reader))  # read anyway, for its indexes
        lines = lines or file_lines
    yield from lines
    for file in files:
        yield from _file_lines(file, project, reader)
    for extra in project.table.extras:
        if extra not in project.groups:
            raise UsageError(f"{project.folder / PYPROJECT} has no extra or group {extra!r}.")
        yield from _group_lines(project, extra)
    for name in TEST_GROUPS if for_tests and not project.table.extras else ():
        if name in project.groups:
            yield from _group_lines(project, name)
            return
        if (file := project.folder / f"requirements-{name}.txt").is_file():
            yield from _file_lines(file, project, reader)
            return


def _group_lines(project: Project, name: str, parents: tuple[str, ...] = ()) -> Iterator[_Line]:
    """Yield the requirements of an extra or group, and of those that it includes."""
    for member in project.groups.get(name, []) if name not in parents else []:
        if isinstance(member, dict):
            yield from _group_lines(project, member.get("include-group", name), (*parents, name))
            continue
        yield _Line(member)
        match = re.fullmatch(r"([\w.-]+) *\[(.*)\]", member.strip())
        if match and _is_project(match[1], project):
            for extra in match[2].split(","):
                yield from _group_lines(project, extra.strip(), (*parents, name))


def _file_lines(
    file: Path, project: Project, reader: SourceReader, parents: tuple[Path, ...] = ()
) -> Iterator[_Line]:
    """Yield the requirements of a file, and of the files that it includes."""
    # `uv pip compile` leaves the indexes of requirements.in out of requirements.txt.
    if file.suffix == ".txt" and (source := file.with_suffix(".in")).is_file():
        for line in requirement_lines(read_text(source)):
            if line.startswith("-"):
                reader.read_requirement_line(line, source, project.folder)
    for line in requirement_lines(read_text(file)):
        reader.read_requirement_line(line, file, project.folder)
        if include := INCLUDE_LINE.fullmatch(line):
            if (included := (file.parent / include["file"]).resolve()) not in parents:
                for inner in _file_lines(included, project, reader, (*parents, included)):
                    yield _Line(inner.text, inner.is_constraint or include["kind"].startswith("c"))
        elif re.fullmatch(r"((-e|--editable)[ =]*)?\./?(\[.*\])?", line):
            continue  # the project itself
        elif line.startswith(("-e", "--editable")) or (line and not line.startswith("-")):
            yield _Line(line)


def _parse_requirement(text: str, project: Project, sources: Sources) -> Requirement | None:
    """Return the requirement, or None if it names the project itself or a part of torch."""
    if (egg := re.search(r"#egg=([\w.-]+)", text)) and _is_project(egg[1], project):
        return None  # `pip freeze` lists an editable install of the project this way
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise _not_on_index_error(text) from None
    name = requirement.name = canonicalize_name(requirement.name)
    if str(requirement) == "pkg-resources==0.0.0":
        return None  # older Debian and Ubuntu make `pip freeze` list this, but it does not exist
    if PART_OF_TORCH.fullmatch(name) or _is_project(name, project):
        return None
    # The index may hold somebody else's package of the same name.
    if name not in TIED_TO_TORCH and (requirement.url or (name, None) in sources.assigned):
        raise _not_on_index_error(text)
    return requirement


def _is_project(name: str, project: Project) -> bool:
    return canonicalize_name(name) == canonicalize_name(project.package.name)


def _not_on_index_error(text: str) -> UsageError:
    return UsageError(
        f"The project's dependency {mask(text)[:200]!r} is not a package on the index. If it is a "
        "typo, write it like numpy==2.2.6. If the package comes from elsewhere, create the "
        "environments yourself, and give the paths of their Python interpreters as the builds."
    )


def _locked_versions(project: Project) -> Iterator[tuple[str, str]]:
    """Yield each name and version in uv.lock. A package's newest version comes last."""
    for package in read_toml(project.folder / "uv.lock").get("package", []):
        if "registry" in package.get("source", {}):
            yield package["name"], package["version"]
