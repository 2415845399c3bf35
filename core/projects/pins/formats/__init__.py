"""Knows which files list dependencies, and chooses the reader for each."""

import configparser
import re
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath

import yaml

from torchtrend.errors import UsageError
from torchtrend.projects.pins.declarations import Groups
from torchtrend.projects.pins.formats import locks, manifests, requirements, scripts, setups

Reader = Callable[[str], Groups]  # takes a file's text

_LOCK = re.compile(r"(uv|poetry|pdm|Pipfile)\.lock|pylock(\.[^.]+)?\.toml")
_READERS: dict[str, Reader] = {
    r"Pipfile\.lock": locks.read_pipfile_lock,
    _LOCK.pattern: locks.read_toml_lock,
    r"pyproject\.toml": manifests.read_pyproject,
    r"uv\.toml": manifests.read_uv_settings,
    r"Pipfile": manifests.read_pipfile,
    r"setup\.py": setups.read_setup_py,
    r"setup\.cfg": setups.read_setup_cfg,
    r"(environment|conda(?!-lock))[^/]*\.ya?ml": requirements.read_conda_environment,
    r"([^/]*(requirements|constraints)[^/]*|(requirements|constraints)/[^/]+)\.(txt|in|lock)": (
        requirements.read_requirements
    ),
}
_DEPENDENCY_FILE = re.compile(rf"(.*/)?({'|'.join(_READERS)})")
_BY_SUFFIX: dict[str, Reader] = {
    ".toml": manifests.read_pyproject,
    ".yml": requirements.read_conda_environment,
    ".yaml": requirements.read_conda_environment,
    ".py": scripts.read_as_opaque,
    ".json": scripts.read_as_opaque,
    "": scripts.read_as_opaque,
}


def is_lock(path: str) -> bool:
    return bool(_LOCK.fullmatch(PurePosixPath(path).name))


def lists_dependencies(path: str) -> bool:
    return bool(_DEPENDENCY_FILE.fullmatch(path))


def reader_of(path: str) -> Reader:
    """Return the reader for a file of dependencies, or for one that such a file or --pins names."""
    for pattern, reader in _READERS.items():
        if re.fullmatch(rf"(.*/)?({pattern})", path):
            return reader
    return _BY_SUFFIX.get(PurePosixPath(path).suffix, requirements.read_requirements)


@cache  # most files are the same on both sides, and a lock takes a while
def read(reader: Reader, text: str, name: str) -> Groups:
    parser_errors = SyntaxError, configparser.Error, yaml.YAMLError
    try:
        return reader(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}.") from None
    except (AttributeError, LookupError, TypeError, ValueError, *parser_errors):
        # The parsers' own messages quote the file, which may hold a password.
        raise UsageError(
            f"{name} is not a valid file of its kind, so gate cannot tell which "
            "torch it installs. Repair it, or name the file that counts with --pins."
        ) from None
