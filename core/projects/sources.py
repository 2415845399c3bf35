"""Reads where a project's packages come from, in the formats of pip, uv, Poetry and others."""

import argparse
import configparser
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.text_files import read_text, read_toml

PYPI = "https://pypi.org/simple"
PYPI_HOSTS = ("pypi.org", "pypi.python.org", "files.pythonhosted.org")
PYTORCH_HOSTS = ("download.pytorch.org", "download-r2.pytorch.org")

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    """A package index, or with `flat` a folder or a page of links to wheels."""

    address: str = field(repr=False)  # a URL or a path, perhaps with a login or a ${VARIABLE}
    name: str = ""
    flat: bool = False
    default: bool = False  # it takes PyPI's place
    login: tuple[str, str] | None = field(default=None, repr=False)
    needs_login: bool = False  # without one it may pretend to have no packages
    is_a_file: bool = False  # the address is that of one wheel, whose index is not known

    @property
    def bare_address(self) -> str:
        """The address without its login, which ends at the last `@` and may hold a `/`."""
        return re.sub(r"(?<=://)\S*@", "", self.address).rstrip("/")

    @property
    def host(self) -> str:
        """The host's name, or "" if the address is a path."""
        match = re.match(r"\w+://([^/:]*)", self.bare_address)
        return match[1].lower() if match else ""

    @property
    def is_public(self) -> bool:
        return self.host in (*PYPI_HOSTS, *PYTORCH_HOSTS)


@dataclass(frozen=True)
class Sources:
    searched: tuple[Source, ...] = ()  # for any package, in this order
    # Packages that have one source. None stands for git, a path, a URL, or a choice of indexes.
    assigned: tuple[tuple[str, Source | None], ...] = ()
    no_index: bool = False  # PyPI must not be searched


class SourceReader:
    """Collects sources from a project's files. The first source given for a package wins."""

    def __init__(self) -> None:
        self._declared: list[Source] = []
        self._searched: list[Source] = []
        self._assigned: dict[str, Source | None] = {}
        self._no_index = False

    def result(self) -> Sources:
        searched = sorted(dict.fromkeys(self._searched), key=lambda source: source.default)
        return Sources(tuple(searched), tuple(sorted(self._assigned.items())), self._no_index)

    def read_project_files(self, top: Path, is_never_private: Callable[[str], bool]) -> None:
        """Read each tool's files in the project at `top`. Locks count only for private packages."""
        folders = workspace_folders(top)
        for folder in folders:
            _read_file(folder / "uv.toml", self.read_uv_indexes)
            _read_tool(folder, "uv", self.read_uv_indexes)
        for folder in folders:  # a member of a workspace may name an index of its root
            _read_tool(folder, "uv", lambda table, _: self.read_uv_sources(table))
        _read_tool(top, "poetry", self._read_poetry)
        _read_tool(top, "pdm", self._read_pdm)
        _read_tool(top, "rye", self._read_rye)
        _read_tool(top, "pixi", self._read_pixi)
        _read_file(top / "Pipfile", self._read_pipfile)
        _read_file(top / "pixi.toml", self._read_pixi)
        if (file := top / "pip.conf").is_file():
            with source_errors(file):
                self._read_pip_settings(read_text(file), top)
        _read_file(top / "pylock.toml", partial(self._read_pylock, is_ignored=is_never_private))
        for lock in (folder / name for folder in folders for name in ("uv.lock", "poetry.lock")):
            _read_file(lock, partial(self._read_lock, is_ignored=is_never_private))

    def read_assignments(self, folder: Path) -> None:
        """Read only which packages another project ties to one source."""
        other = SourceReader()
        _read_tool(folder, "uv", other.read_uv_indexes)
        _read_tool(folder, "uv", lambda table, _: other.read_uv_sources(table))
        _read_tool(folder, "poetry", other._read_poetry)
        for package, source in other._assigned.items():
            self._assign(package, source)

    def read_requirement_line(self, line: str, file: Path, top: Path) -> None:
        """Read one line of a requirements file. pip is assumed to run in the folder `top`."""
        if direct := re.match(r"([\w.-]+) *(?:\[.*\])? *@|.*#egg=([\w.-]+)", line):
            self._assign(direct[1] or direct[2], None)
        package = re.match(r"([\w.-]+).*?\s+(?=--[a-z]|-[fi]\s)", line)
        if not (package or line.startswith("-")) or re.match("-e|--editable", line):
            return
        parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
        parser.add_argument("-i", "--index-url")
        parser.add_argument("--extra-index-url", action="append", default=[])
        parser.add_argument("-f", "--find-links", action="append", default=[])
        parser.add_argument("--no-index", action="store_true")
        with source_errors(file):
            options, _ = parser.parse_known_args(
                shlex.split(line[package.end() if package else 0 :])
            )
            if package and options.index_url:  # it is meant for that package alone
                source = Source(_absolute(options.index_url, top))
                if not source.is_public:
                    self._assign(package[1], source)
                return
            is_beside_file = any((file.parent / link).exists() for link in options.find_links)
            table = {name.replace("_", "-"): value for name, value in vars(options).items()}
            self._read_pip_options(table, file.parent if is_beside_file else top)

    def _read_pip_settings(self, text: str, folder: Path) -> None:
        """Read a pip.conf, whose section `install` overrides `global`."""
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        sections = (parser[name] for name in ("global", "install") if name in parser)
        options = {key.replace("_", "-"): section[key] for section in sections for key in section}
        lists = {key: options.get(key, "").split() for key in ("find-links", "extra-index-url")}
        no_index = parser.BOOLEAN_STATES.get(options.get("no-index", "").lower())
        self._read_pip_options(options | lists | {"no-index": no_index}, folder)

    def read_uv_indexes(self, table: Table, folder: Path) -> None:
        """Read the indexes in `[tool.uv]` or in a uv.toml."""
        for index in table.get("index", []):
            flat, default = index.get("format") == "flat", bool(index.get("default"))
            address, name = _absolute(index["url"], folder), str(index.get("name", ""))
            needs_login = index.get("authenticate") == "always"
            source = Source(address, name, flat, default, needs_login=needs_login)
            self._add(source, searched=not index.get("explicit"))
            self._no_index |= default and bool(index.get("explicit")) and not source.is_public
        self._read_pip_options(table, folder)
        self._read_pip_options(table.get("pip", {}), folder)

    def read_uv_sources(self, table: Table) -> None:
        """Read `[tool.uv.sources]`. The indexes that it names must have been read before."""
        self._assign_by_name(table.get("sources", {}), "index")

    def _read_poetry(self, table: Table, folder: Path) -> None:
        for entry in table.get("source", []):
            priority = entry.get("priority", "secondary" if entry.get("secondary") else "primary")
            address = PYPI if entry["name"].lower() == "pypi" else entry["url"]
            default = priority in ("primary", "default")
            source = Source(_absolute(address, folder), entry["name"], default=default)
            self._add(source, searched=priority != "explicit")
        groups = [table, *table.get("group", {}).values()]
        lists = [group.get("dependencies", {}) for group in groups]
        for packages in [*lists, table.get("dev-dependencies", {})]:
            with_source = {name: spec for name, spec in packages.items() if _names_source(spec)}
            self._assign_by_name(with_source, "source")

    def _read_pdm(self, table: Table, folder: Path) -> None:
        for entry in table.get("source", []):
            name, flat = str(entry.get("name", "")), entry.get("type") == "find_links"
            source = Source(_absolute(entry["url"], folder), name, flat, default=name == "pypi")
            if "username" in entry:
                login = str(entry["username"]), str(entry.get("password", ""))
                source = replace(source, login=login)
            self._add(source)
            for package in entry.get("include_packages", []):
                if re.fullmatch(r"[\w.-]+", package):  # the search covers a pattern like `acme-*`
                    self._assign(package, source)

    def _read_pipfile(self, pipfile: Table, folder: Path) -> None:
        # Pipenv searches only its first source. The others serve the packages that name them.
        for number, entry in enumerate(pipfile.get("source", [])):
            address, is_first = _absolute(entry["url"], folder), number == 0
            self._add(Source(address, entry.get("name", ""), default=is_first), searched=is_first)
        for name, spec in (pipfile.get("packages", {}) | pipfile.get("dev-packages", {})).items():
            if isinstance(spec, dict) and "index" in spec:
                self._assign_by_name({name: spec}, "index")

    def _read_rye(self, table: Table, folder: Path) -> None:
        for entry in table.get("sources", []):
            name, flat = entry["name"], entry.get("type") == "find-links"
            address = _absolute(entry["url"], folder)
            self._add(Source(address, name, flat, default=name == "default"))

    def _read_pixi(self, table: Table, folder: Path) -> None:
        """Read `[tool.pixi]` or a pixi.toml."""
        options = table.get("pypi-options") or table.get("workspace", {}).get("pypi-options", {})
        links = [link.get("url") or link["path"] for link in options.get("find-links", [])]
        lists = {"find-links": links, "extra-index-url": options.get("extra-index-urls", [])}
        self._read_pip_options(options | lists, folder)

    def _read_lock(self, lock: Table, folder: Path, is_ignored: Callable[[str], bool]) -> None:
        """Read a uv.lock or a poetry.lock."""
        for package in lock.get("package", []):
            origin = package.get("source", {})
            if not origin or is_ignored(canonicalize_name(package["name"])):
                continue
            address = origin["url"] if origin.get("type") == "legacy" else origin.get("registry")
            if address is None:
                self._assign(package["name"], None)
            elif not (source := Source(_absolute(address, folder))).is_public:
                self._assign(package["name"], self._source_for_lock(source))

    def _read_pylock(self, lock: Table, folder: Path, is_ignored: Callable[[str], bool]) -> None:
        """Read a pylock.toml, in which pip names no index and only the address of each file."""
        for package in lock.get("packages", []):
            files = [*package.get("wheels", []), package.get("sdist", {})]
            address = package.get("index") or next((f["url"] for f in files if "url" in f), None)
            if address and not is_ignored(canonicalize_name(package["name"])):
                source = Source(_absolute(address, folder), is_a_file="index" not in package)
                if not source.is_public:
                    known = source if source.is_a_file else self._source_for_lock(source)
                    self._assign(package["name"], known)

    def _source_for_lock(self, locked: Source) -> Source:
        """Return the declared source with that address, which may have a login, or else add it."""
        for source in self._declared:
            if source.bare_address == locked.bare_address:
                return source
        # uv locks a folder of wheels as it locks an index.
        is_folder = not locked.host and any(Path(locked.address).glob("*.whl"))
        self._add(source := replace(locked, flat=is_folder))
        return source

    def _read_pip_options(self, options: Table, folder: Path) -> None:
        for address in options.get("find-links", []):
            self._add(Source(_absolute(address, folder), flat=True))
        for address in options.get("extra-index-url", []):
            self._add(Source(_absolute(address, folder)))
        if address := options.get("index-url"):
            self._add(Source(_absolute(address, folder), default=True))
        self._no_index |= bool(options.get("no-index"))

    def _assign_by_name(self, packages: Table, key: str) -> None:
        """Assign each package to the index that its table, or all its tables, name under `key`."""
        by_name = {index.name.lower(): index for index in reversed(self._declared) if index.name}
        by_name.setdefault("pypi", Source(PYPI))
        for package, spec in packages.items():
            entries = spec if isinstance(spec, list) else [spec]
            sources = {by_name.get(entry.get(key, "").lower()) for entry in entries}
            self._assign(package, sources.pop() if len(sources) == 1 else None)

    def _add(self, source: Source, *, searched: bool = True) -> None:
        self._declared.append(source)
        if searched:
            self._searched.append(source)

    def _assign(self, package: str, source: Source | None) -> None:
        self._assigned.setdefault(canonicalize_name(package), source)


@contextmanager
def source_errors(file: Path | str) -> Iterator[None]:
    """Turn a mistake in a file's sources into an error that does not quote it or its passwords."""
    parser_errors = argparse.ArgumentError, configparser.Error
    try:
        yield
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError, *parser_errors):
        raise UsageError(
            f"The package sources in {file} cannot be read. "
            "Check that each index has an address, and is written as its tool wants it."
        ) from None


def _read_file(file: Path, read: Callable[[Table, Path], None]) -> None:
    with source_errors(file):
        read(read_toml(file), file.parent)


def _read_tool(folder: Path, tool: str, read: Callable[[Table, Path], None]) -> None:
    with source_errors(file := folder / PYPROJECT):
        read(read_toml(file).get("tool", {}).get(tool, {}), folder)


def workspace_folders(top: Path) -> list[Path]:
    """Return `top`, and the repository's folders above it that have uv settings."""
    folders, child = [top], top.resolve()
    for folder in child.parents:
        if (child / ".git").exists():
            break
        if folder.stat().st_mode & stat.S_IWOTH:  # anyone could have put a file there
            break
        with source_errors(file := folder / PYPROJECT):
            has_table = "uv" in read_toml(file).get("tool", {})
        if has_table or (folder / "uv.toml").is_file():
            folders.append(folder)
        child = folder
    return folders


def _names_source(poetry_spec: Any) -> bool:
    if isinstance(poetry_spec, list):
        return any(map(_names_source, poetry_spec))
    keys = ("source", "git", "path", "url", "file")
    return isinstance(poetry_spec, dict) and any(key in poetry_spec for key in keys)


def _absolute(address: str, folder: Path) -> str:
    """Return a URL as it is, and a path as an absolute one. A relative path starts at `folder`."""
    address = address.replace("${PROJECT_ROOT}", str(folder))  # as PDM writes it
    if address.startswith("file:"):
        address = unquote(urlsplit(address).path)
    if "://" in address or address.startswith("${"):
        return address
    return str((folder / Path(address).expanduser()).resolve())
