"""Reads pyproject.toml with the tables of uv, Poetry, PDM and setuptools; uv.toml; and Pipfile."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    Declaration,
    Groups,
    Include,
    OpaqueLine,
    Package,
    declare_indexes,
    declare_package,
    normalize_marker,
)
from torchtrend.projects.pins.formats.requirements import parse_requirements
from torchtrend.projects.pins.formats.scripts import find_torch_lines

MEASURED_GROUP = "tool.torchtrend"  # the files and extras that this table names
_UV_INDEX_KEYS = ("index-url", "extra-index-url", "find-links", "torch-backend")
_UV_SOURCE_OPTIONS = ("index-strategy", "no-index", "no-sources")
_UV_RESOLVER_OPTIONS = ("exclude-newer", "exclude-newer-package", "resolution", "prerelease")

Table = dict[str, Any]
Entry = tuple[str, Sequence[Declaration]]  # a group's name, and some of what it asks for


def read_pyproject(text: str) -> Groups:
    return _parse_pyproject(tomllib.loads(text))


def _parse_pyproject(document: Table) -> Groups:
    tools = dict(document.get("tool", {}))
    entries = [
        (DEFAULT_GROUP, [Include("uv.toml")]),
        *_project_entries(document),
        *_uv_entries(tools.pop("uv", {})),
        *_poetry_entries(tools.pop("poetry", {})),
        *_pdm_entries(tools.pop("pdm", {})),
        *_setuptools_entries(tools.pop("setuptools", {})),
        *_torchtrend_entries(tools.pop("torchtrend", {})),
        (DEFAULT_GROUP, find_torch_lines("\n".join(_flatten("tool", tools)))),  # all other tools
    ]
    return group_entries(entries)


def read_inline_metadata(text: str) -> Groups:
    """Read the dependencies that a Python script lists in a comment at its head (PEP 723)."""
    if not (block := re.search(r"(?m)^# /// script$\s((^#(| .*)$\s)+?)^# ///$", text)):
        return {}
    metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
    return _parse_pyproject({"project": metadata, "tool": metadata.get("tool", {})})


def read_uv_settings(text: str) -> Groups:
    return group_entries(_uv_entries(tomllib.loads(text)))


def read_pipfile(text: str) -> Groups:
    document = tomllib.loads(text)
    indexes = {index["name"]: index["url"] for index in document.pop("source", [])}
    # Pipenv searches only its first source.
    entries: list[Entry] = [(DEFAULT_GROUP, declare_indexes(*list(indexes.values())[:1]))]
    for section in sorted(document.keys() - {"requires", "scripts", "pipenv"}):
        group = DEFAULT_GROUP if section == "packages" else section
        for package, entry in document[section].items():
            entries.append((group, _declare_spec(package, entry, indexes)))
    return group_entries(entries)


def group_entries(entries: Iterable[Entry]) -> Groups:
    """Join the entries of each group. Every group is installed on top of the default one."""
    groups: dict[str, list[Declaration]] = {DEFAULT_GROUP: []}
    for group, declarations in entries:
        groups.setdefault(group, [Include("")]).extend(declarations)
    return groups


def _project_entries(document: Table) -> Iterator[Entry]:
    project = document.get("project", {})
    own_name = canonicalize_name(project.get("name", ""))
    lists = [
        (DEFAULT_GROUP, project.get("dependencies", [])),
        *project.get("optional-dependencies", {}).items(),
        *document.get("dependency-groups", {}).items(),
    ]
    for group, members in lists:
        for member in members:
            if isinstance(member, dict):
                yield group, [Include("", member["include-group"])]
                continue
            match = re.match(r"([\w.-]+) *\[(.*)\]", member)
            if match and canonicalize_name(match[1]) == own_name:
                yield group, [Include("", extra) for extra in re.findall(r"[\w.-]+", match[2])]
            else:
                yield group, parse_requirements([member])


def _uv_entries(table: Table) -> Iterator[Entry]:
    for key in ("constraint-dependencies", "override-dependencies"):
        yield DEFAULT_GROUP, parse_requirements(table.get(key, []))
    yield "dev", parse_requirements(table.get("dev-dependencies", []))

    indexes = {index.get("name"): index["url"] for index in table.get("index", [])}
    sources = {name.lower(): source for name, source in table.get("sources", {}).items()}
    has_own_source = False
    for source in _as_list(sources.get("torch")):
        group = source.get("extra") or source.get("group") or DEFAULT_GROUP
        if (condition := normalize_marker(source.get("marker", ""))) is None:
            continue
        has_own_source |= group == DEFAULT_GROUP and not condition
        if "index" in source:
            url = indexes.get(source["index"], source["index"])
            yield group, declare_indexes(f"{url} {condition}")
        else:
            yield group, declare_package("torch", "", _location(source), source.get("marker", ""))
    if not has_own_source:
        shared = (index["url"] for index in table.get("index", []) if not index.get("explicit"))
        yield DEFAULT_GROUP, declare_indexes(*shared)

    for settings in (table, table.get("pip", {})):
        for key in _UV_INDEX_KEYS:
            yield DEFAULT_GROUP, declare_indexes(*_as_list(settings.get(key)))
        options = (f"{key} = {settings[key]}" for key in _UV_SOURCE_OPTIONS if key in settings)
        yield DEFAULT_GROUP, declare_indexes(*options)
        # Like another package, these can move a range and cannot move a pin.
        limits = (f"{key} = {settings[key]}" for key in _UV_RESOLVER_OPTIONS if key in settings)
        yield DEFAULT_GROUP, list(map(Package, limits))


def _poetry_entries(table: Table) -> Iterator[Entry]:
    sources = table.get("source", [])
    indexes = {source["name"]: source.get("url", "") for source in sources}
    shared = (source.get("url", "") for source in sources if source.get("priority") != "explicit")
    yield DEFAULT_GROUP, declare_indexes(*shared)
    tables = [
        (DEFAULT_GROUP, table.get("dependencies", {})),
        ("dev", table.get("dev-dependencies", {})),
        *((name, group.get("dependencies", {})) for name, group in table.get("group", {}).items()),
    ]
    for group, dependencies in tables:
        for package, entries in dependencies.items():
            if package != "python":
                for spec in _as_list(entries):
                    yield group, _declare_spec(package, spec, indexes)


def _pdm_entries(table: Table) -> Iterator[Entry]:
    for source in table.get("source", []):
        yield DEFAULT_GROUP, declare_indexes(source.get("url", ""))
    for group, members in table.get("dev-dependencies", {}).items():
        yield group, parse_requirements(members)
    for package, versions in table.get("resolution", {}).get("overrides", {}).items():
        spec = {"url": versions} if "/" in versions else versions
        yield DEFAULT_GROUP, _declare_spec(package, spec, {})


def _setuptools_entries(table: Table) -> Iterator[Entry]:
    dynamic = table.get("dynamic", {})
    yield DEFAULT_GROUP, _include_files(dynamic.get("dependencies", {}).get("file"))
    for group, entry in dynamic.get("optional-dependencies", {}).items():
        yield group, _include_files(entry.get("file"))


def _torchtrend_entries(table: Table) -> Iterator[Entry]:
    if "requirements" in table or "extras" in table:
        yield MEASURED_GROUP, _include_files(table.get("requirements"))
        yield MEASURED_GROUP, [Include("", extra) for extra in _as_list(table.get("extras"))]


def _declare_spec(
    package: str, entry: str | Table, indexes: dict[str, str]
) -> Sequence[Declaration]:
    """Declare a dependency as Poetry and Pipenv write it: as its versions, or as a table."""
    table = {"version": entry} if isinstance(entry, str) else entry
    markers = [table.get("markers")]
    if platform := table.get("platform"):
        markers.append(f"sys_platform == '{platform}'")
    for clause in re.findall(r"([<>=!~]+)([^,]+)", _pip_specifier(table.get("python", ""))):
        markers.append("python_full_version {} '{}'".format(*clause))
    marker = " and ".join(f"({marker})" for marker in markers if marker)
    versions = _pip_specifier(table.get("version", ""))
    packages = declare_package(package, versions, _location(table), marker)
    if canonicalize_name(package) != "torch":
        return packages
    declarations: list[Declaration] = [*packages]
    if packages and (index := table.get("source") or table.get("index")):
        declarations += declare_indexes(f"{indexes.get(index, index)} {packages[0].condition}")
    if "|" in table.get("version", ""):
        declarations.append(OpaqueLine(f"torch = {table['version']}"))
    return declarations


def _pip_specifier(versions: str) -> str:
    """Translate Poetry's version constraint into pip's. Alternatives (`||`) allow any version."""
    if "|" in versions:
        return ""
    clauses = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[^\s,]*)", versions):
        if operator in ("^", "~"):
            numbers = [int(number) for number in re.findall(r"\d+", version)[:3]]
            last = len(numbers) - 1
            first_nonzero = next((index for index, number in enumerate(numbers) if number), last)
            position = first_nonzero if operator == "^" else min(1, last)
            limit = ".".join(map(str, [*numbers[:position], numbers[position] + 1]))
            clauses += [f">={version.partition('+')[0]}", f"<{limit}"]
        else:
            clauses.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(clauses)


def _location(table: Table) -> str:
    address = next((table[key] for key in ("url", "path", "file", "git") if key in table), "")
    revisions = (f"#{table[key]}" for key in ("rev", "tag", "branch", "ref") if key in table)
    return f"{address}{next(revisions, '')}"


def _include_files(files: str | list[str] | None) -> list[Include]:
    return list(map(Include, _as_list(files)))


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _flatten(key: str, value: Any) -> Iterator[str]:
    """Yield one line for each value of a nested table, with its whole key."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(f"{key} {name}", inner)
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(key, item)
    else:
        yield f"{key} = {value}"
