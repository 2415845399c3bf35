"""A project's pyproject.toml: its `[tool.torchtrend]` table, and what it says of its package."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from torchtrend.errors import UsageError
from torchtrend.model.metrics import Metric
from torchtrend.model.programs import Limit
from torchtrend.projects.limits import parse_limits
from torchtrend.projects.text_files import NotUtf8Error, read_toml

PYPROJECT = "pyproject.toml"


class PyprojectError(UsageError):
    """A mistake in pyproject.toml. `reason` describes it without naming the file."""

    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"{folder / PYPROJECT}: {reason}")
        self.reason = reason


def _as_list(value: object) -> object:
    """Turn a single string into a list, and a table of variables into NAME=value strings."""
    if isinstance(value, dict):
        return [f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in value.items()]
    return [value] if isinstance(value, str) else value


def _split_command(command: object) -> object:
    """Split a string as a shell does. Operators become words, so that they can be refused."""
    if not isinstance(command, str):
        return command
    lexer = shlex.shlex(command.replace("\\\n", ""), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\xa0"  # a command copied from a web page may have no-break spaces
    return list(lexer)


Texts = Annotated[list[str], BeforeValidator(_as_list)]


class ProgramTable(BaseModel):
    """A program as pyproject.toml declares it."""

    model_config = ConfigDict(extra="forbid")

    command: Annotated[list[str], BeforeValidator(_split_command)] = []
    pytest: Texts = []
    env: Texts = []
    packages: Texts = Field(default=[], alias="with")
    whole: bool = False
    network: bool = False
    revision: str | None = None
    limits: Annotated[dict[Metric, Limit], PlainValidator(parse_limits)] = {}


class Table(ProgramTable):
    """The table `[tool.torchtrend]`. Its own command or tests run when nothing else is chosen."""

    ref: Texts = []
    branches: Texts = []  # whose commits the service may measure
    requirements: Texts = []
    extras: Texts = []
    programs: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][\w-]{0,99}$")], ProgramTable] = {}

    @property
    def lists_packages(self) -> bool:
        """True if it says what to install, so that no environment is looked for."""
        return bool(self.requirements or self.extras)


class _Package(BaseModel):
    name: str = ""
    dependencies: list[str] = []
    extras: dict[str, list[str]] = Field(default={}, alias="optional-dependencies")
    scripts: dict[str, str] = {}  # console scripts, each with its `module:function`


class _Tools(BaseModel):
    torchtrend: Table = Table()


class _Document(BaseModel):
    """The parts of pyproject.toml that are read. They are validated so that a mistake is named."""

    project: _Package = _Package()
    groups: dict[str, list[str | dict[str, str]]] = Field(default={}, alias="dependency-groups")
    tool: _Tools = _Tools()


@dataclass(frozen=True)
class Project:
    folder: Path
    document: dict[str, Any]  # empty where it has no pyproject.toml
    table: Table
    package: _Package  # the table `[project]`

    @property
    def name(self) -> str:
        return self.package.name or self.folder.name

    @property
    def source_folders(self) -> list[str]:
        """The subfolders that hold the project's packages, such as `src`."""
        setuptools = "tool", "setuptools"
        names = [self.value(*setuptools, "package-dir", "")]
        names += self.value(*setuptools, "packages", "find", "where") or []
        subfolders = dict.fromkeys(name for name in [*names, "src"] if name and name != ".")
        return [name for name in subfolders if (self.folder / name).is_dir()]

    @property
    def roots(self) -> list[Path]:
        """The folders from which the project's modules are imported."""
        return [*(self.folder / name for name in self.source_folders), self.folder]

    def with_packages_of(self, file: Path, top: Path) -> "Project":
        """Return the project with that file as its list of requirements."""
        name = str(file.relative_to(top) if file.is_relative_to(top) else file)
        return replace(self, table=self.table.model_copy(update={"requirements": [name]}))

    def value(self, *keys: str) -> Any:
        """Return the value under the nested keys of pyproject.toml, or None."""
        value: Any = self.document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def is_configured(folder: Path) -> bool:
    """True if the folder's pyproject.toml has a table for torchtrend, or may have one."""
    file = folder / PYPROJECT
    try:
        return any(_torchtrend_tables(read_toml(file)))
    except NotUtf8Error:  # `read_project` will name the cause
        return True
    except UsageError:  # another tool's mistake must not stop a run that does not use the file
        return b"[tool.torchtrend" in file.read_bytes()


def read_project(folder: Path) -> Project:
    if not folder.is_dir():
        raise UsageError(f"There is no project folder at {folder}.")
    file = folder / PYPROJECT
    document = read_toml(file)
    for name in sorted(set(_torchtrend_tables(document)) - {"tool.torchtrend"}):
        raise UsageError(f"{file} has [{name}]. Write [tool.torchtrend] instead.")
    try:
        parsed = _Document.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        reason = "there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise PyprojectError(folder, f"{key}: {reason.removeprefix('Value error, ')}.") from None
    return Project(folder, document, parsed.tool.torchtrend, parsed.project)


def _torchtrend_tables(document: dict[str, Any]) -> Iterator[str]:
    """Yield the names of our tables. A misspelt one counts, or a run would silently ignore it."""
    parents = {"": document, "tool.": document.get("tool"), "tools.": document.get("tools")}
    for prefix, table in parents.items():
        for key in table if isinstance(table, dict) else ():
            if re.fullmatch("torch[-_]?trend", key.lower()):
                yield prefix + key
