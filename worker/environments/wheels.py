"""The wheels of packages that are on no index. One with an extension is built for each torch."""

import hashlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from torchtrend.projects.direct import Direct
from torchtrend.projects.metadata import has_extension
from torchtrend.projects.project import read_project
from torchtrend.projects.source_files import source_files
from torchtrend.worker.environments.backends import BackendError, Backends, Hook
from torchtrend.worker.environments.fetching import fetch
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.linkage import is_library

_COMPILED = re.compile(r"\.([ch](c|h|pp|xx)?|cuh?|inl?|pyx|pxd|rs|cmake|build|toml|cfg)")
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "Makefile")


def wheel_of(backends: Backends, direct: Direct, environment: Environment) -> Path:
    """Return the wheel to install for the package."""
    location = fetch(backends.store, direct)
    if location.is_file():
        return location
    if direct.editable and not has_extension(location):
        return _build(backends, "build_editable", location, environment, location, *_code(location))
    stats = ((file, file.stat()) for file in source_files(location))
    files = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
    return _build(backends, "build_wheel", location, environment, *files)


def generated_files(
    backends: Backends, tree: Path, environment: Environment, into: Path
) -> Iterator[tuple[Path, Path]]:
    """Unpack what a build adds to a source tree, and yield each file's place and its copy."""
    wheel = _build(backends, "build_wheel", tree, environment, *_code(tree))
    roots = read_project(tree).roots
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            places = [root / name for root in roots if (root / name).parent.is_dir()]
            is_new_module = name.endswith(".py") and places and not any(map(Path.exists, places))
            if is_library(name) or is_new_module:
                copy = Path(archive.extract(name, into))
                yield from ((place, copy) for place in places[:1])


def _build(
    backends: Backends, hook: Hook, tree: Path, environment: Environment, *sources: object
) -> Path:
    facts = environment.facts
    torch = (facts.version, facts.git, facts.config) if has_extension(tree) else ()
    key = [hook, facts.python, *torch, *sorted(backends.variables.items()), *sources]

    def build(folder: Path) -> None:
        backends.call(hook, tree, environment.python, folder)

    try:
        return next(backends.store.built("wheel", key, build).glob("*.whl"))
    except BackendError as error:
        raise BackendError(
            f"{tree.name} cannot be built for torch {facts.version}. {error}"
        ) from None


def _code(tree: Path) -> Iterator[str]:
    """Yield the names of the tree's modules, and a hash of each file that a build reads."""
    for file in source_files(tree):
        if _COMPILED.fullmatch(file.suffix) or file.name in _BUILD_FILES:
            yield f"{file.relative_to(tree)} {hashlib.sha256(file.read_bytes()).hexdigest()}"
        elif file.name == "__init__.py":
            yield str(file.relative_to(tree))
