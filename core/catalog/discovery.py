"""Find the files that declare workloads, without importing any: that would run them."""

import ast
import importlib.util
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from torchtrend.catalog import sources
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.projects import syntax
from torchtrend.projects.fingerprints import with_imports


class _Usage(NamedTuple):
    """What a file does with the name `workload`."""

    imports: bool  # it takes the name from torchtrend
    decorates: bool  # it decorates a top-level function with it
    only_decorates: bool  # it uses the name for nothing else


@cache
def built_in_folder() -> Path:
    spec = importlib.util.find_spec(BUILT_IN_PACKAGE)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def locate(source: str) -> tuple[Path, Path]:
    """Return the file of a case's `source`, and the folder from which it imports its neighbours."""
    if not source.startswith(BUILT_IN_PACKAGE):
        return Path(source), Path(source).parent
    root = built_in_folder()
    parts = source.removeprefix(BUILT_IN_PACKAGE).split(".")
    return root.joinpath(*parts).with_suffix(".py"), root


def workload_files(folder: Path) -> Iterator[Path]:
    return filter(_declares_workloads, python_files(folder))


def python_files(folder: Path) -> Iterator[Path]:
    """Yield the public Python files at any depth, outside links and virtual environments."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(("_", ".")):
            continue
        if not entry.is_dir():
            if entry.suffix == ".py":
                yield entry
        elif not entry.is_symlink() and not (entry / "pyvenv.cfg").exists():
            yield from python_files(entry)


def _declares_workloads(file: Path) -> bool:
    """True if the file takes `workload` from torchtrend, itself or through a helper of its own.

    A file that cannot be read or parsed counts if it might, so that listing it reports the reason.
    """
    try:
        content = file.read_bytes()
    except OSError:
        return True
    if b"\0" in content:  # Python cannot read it, and no word can be searched for in it
        return True
    if b"workload" not in content and b"torchtrend" not in content:
        return False
    if (usage := _usage(content)) is None:
        return b"torchtrend" in content or b"@workload" in content
    if usage.imports:
        return True
    neighbours = with_imports([file], [file.parent]) - {file}
    return any(_is_helper(module, usage.decorates) for module in neighbours)


@lru_cache(maxsize=1024)  # the server lists its folders for every request
def _usage(content: bytes) -> _Usage | None:
    """Return what the code does with `workload`, or None if it cannot be parsed."""
    try:
        tree = syntax.parse(content)
    except (SyntaxError, ValueError):
        return None
    nodes = list(ast.walk(tree))
    uses = {node for node in nodes if sources.last_name(node) == "workload"}
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    decorators = [decorator for function in functions for decorator in function.decorator_list]
    in_decorators = {node for decorator in decorators for node in ast.walk(decorator)}
    return _Usage(
        imports=any(_imports_workload(node, bool(uses)) for node in nodes),
        decorates=bool(uses & in_decorators),
        only_decorates=bool(uses) and uses <= in_decorators,
    )


def _imports_workload(node: ast.AST, is_used: bool) -> bool:
    if isinstance(node, ast.ImportFrom) and _is_torchtrend(node.module or ""):
        return any(alias.name in ("workload", "*") for alias in node.names)
    modules = node.names if isinstance(node, ast.Import) else []
    return is_used and any(_is_torchtrend(alias.name) for alias in modules)


def _is_torchtrend(module: str) -> bool:
    return module.partition(".")[0] == "torchtrend"


def _is_helper(file: Path, importer_decorates: bool) -> bool:
    """True if the file may declare workloads on behalf of the file that imports it.

    A file that only has workloads of its own does not count: a training script may import a model
    whose file also holds a workload.
    """
    try:
        usage = _usage(file.read_bytes())
    except OSError:
        return False
    if usage is None:  # listing the importer reports why its helper cannot be parsed
        return importer_decorates
    return usage.imports and (importer_decorates or not usage.only_decorates)
