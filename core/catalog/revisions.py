"""A workload's revision: it changes with the code that the workload runs, and with nothing else."""

import ast
import dataclasses
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType

from torchtrend.authoring import Workload
from torchtrend.catalog import import_effects, sources
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.projects.code_text import stable_repr

# The parts of a repr that depend on the process, the host or its Python.
HOST_DETAILS = re.compile(
    r"""
      \ at\ 0x[0-9a-f]+ | _workloads_[0-9a-f]+ | \ from\ '.*'
    | (?<=pathlib)\._local
    # Which modules are compiled in depends on the build of Python, except for these.
    | (?<!'sys')(?<!'time')(?<!'itertools')(?<!'gc')(?<!'builtins')\ \(built-in\)
    """,
    re.VERBOSE,
)


def revision(workload: Workload, root: Path, imports: str | None = None) -> str:
    """Return the revision. `imports` is a hash of the project's modules that its file imports."""
    if workload.revision is not None:
        return workload.revision
    parts = "\n".join([*_describe(workload.function, root, set()), *filter(None, [imports])])
    return hashlib.sha256(parts.encode(errors="replace")).hexdigest()[:12]


def _describe(value: object, root: Path, seen: set[int]) -> Iterator[str]:
    """Yield text that is equal, in any process on any host, for values that behave the same."""
    if isinstance(value, str | int | float | bytes | None):
        yield stable_repr(value)
        return
    if id(value) in seen:
        return
    seen = seen | {id(value)}
    children: list[object] = []
    if inspect.isfunction(value):
        yield from _source_texts(value, root)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                children.append(cell.cell_contents)
        # The standard library's defaults change with the host's Python.
        package = value.__globals__.get("__name__", "").partition(".")[0]
        is_users = Path(value.__code__.co_filename).is_relative_to(root)
        is_standard = package in sys.stdlib_module_names and not is_users
        children += [None, None] if is_standard else [value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, dict):
        children += value.items()
    elif isinstance(value, list | tuple):
        children += value
    elif isinstance(value, set | frozenset):
        children += sorted(value, key=stable_repr)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        children += [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        yield HOST_DETAILS.sub("", stable_repr(value))
    for item in children:
        yield from _describe(item, root, seen)


def _source_texts(function: FunctionType, root: Path) -> Iterator[str]:
    """Yield the function's code, and that of the module-level statements which it depends on."""
    file = Path(function.__code__.co_filename)
    node = sources.definition(function) if file.is_relative_to(root) else None
    if node is None:
        yield function.__qualname__
        return
    yield sources.text(node)
    needed = set(sources.dependencies(node, file, root))
    if not str(function.__module__).startswith(BUILT_IN_PACKAGE):
        own_statement = node if isinstance(node, ast.stmt) else ast.Expr(node)
        needed |= import_effects.implicit_dependencies({*needed, (file, own_statement)}, file, root)
    yield from sorted(sources.text(statement) for _, statement in needed)
