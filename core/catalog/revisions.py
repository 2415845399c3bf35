"""A workload's revision: it changes with the code that the workload runs, and with nothing else."""

import ast
import dataclasses
import hashlib
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from torchtrend.authoring import Workload
from torchtrend.catalog import packages, sources
from torchtrend.loading import BUILT_IN_PACKAGE


def revision(workload: Workload, root: Path, imports: str | None = None) -> str:
    """`imports` stands for the modules that its file takes from a project."""
    if workload.revision is not None:
        return workload.revision
    parts = "\n".join([*_describe(workload.function, root, set()), *filter(None, [imports])])
    return hashlib.sha256(parts.encode(errors="replace")).hexdigest()[:12]


def _describe(value: object, root: Path, seen: set[int]) -> Iterator[str]:
    """Text that is equal, in any process on any host, for values that behave the same."""
    if isinstance(value, str | int | float | bytes | None):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen = seen | {id(value)}
    inner: list[object] = []
    if inspect.isfunction(value):
        yield from _source(value, root)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                inner.append(cell.cell_contents)
        inner += [value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, dict):
        inner += value.items()
    elif isinstance(value, list | tuple):
        inner += value
    elif isinstance(value, set | frozenset):
        inner += sorted(value, key=repr)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        inner += [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        yield re.sub(r" at 0x[0-9a-f]+|_workloads_[0-9a-f]+| from '.*'", "", repr(value))
    for item in inner:
        yield from _describe(item, root, seen)


def _source(function: object, root: Path) -> Iterator[str]:
    assert inspect.isfunction(function)
    file = Path(function.__code__.co_filename)
    node = sources.definition(function) if file.is_relative_to(root) else None
    if node is None:
        yield function.__qualname__
        return
    yield sources.text(node)
    needed = set(sources.dependencies(node, file, root))
    if not str(function.__module__).startswith(BUILT_IN_PACKAGE):
        itself = node if isinstance(node, ast.stmt) else ast.Expr(node)
        needed |= packages.also_needed([*needed, (file, itself)], file, root)
    yield from sorted(sources.text(statement) for _, statement in needed)
