"""Hash some files of a project, together with all of its modules that they import."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torchtrend.errors import UsageError
from torchtrend.projects import notebooks, syntax
from torchtrend.projects.code_text import code_text, stable_repr

Import = tuple[str, int]  # a module's name, and the number of dots before it


def fingerprint(files: Iterable[Path], roots: Sequence[Path]) -> str:
    """Return a hash that is equal on any host for the same code, whatever its formatting."""
    hashes = (_read(file, file.stat().st_mtime_ns)[0] for file in with_imports(files, roots))
    return short_hash(*sorted(hashes))


def with_imports(files: Iterable[Path], roots: Sequence[Path]) -> set[Path]:
    """Return the files, and all that they import at any depth from `roots` or beside them."""
    reached, pending = set(), list(files)
    while pending:
        if (file := pending.pop()) not in reached:
            reached.add(file)
            with suppress(OSError):  # whoever reads the file next reports the reason
                pending += imported_by(file, roots)
    return reached


def imported_by(file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the files under `roots`, or beside the file, that it imports directly."""
    for module, level in _read(file, file.stat().st_mtime_ns)[1]:
        yield from module_files(module, file.parents[level - 1 : level] or [file.parent, *roots])


def module_files(module: str, roots: Iterable[Path]) -> Iterator[Path]:
    """Yield the module's file, and the `__init__.py` of each package around it."""
    for path in roots:
        for part in filter(str.isidentifier, module.split(".")):
            path /= part
            yield from filter(os.path.isfile, [path.with_suffix(".py"), path / "__init__.py"])


def short_hash(*parts: object) -> str:
    return hashlib.sha256(stable_repr(parts).encode(errors="replace")).hexdigest()[:12]


@lru_cache(maxsize=4096)
def _read(file: Path, mtime_ns: int) -> tuple[str, list[Import]]:
    """Return the file's hash and its imports. `mtime_ns` is only part of the cache's key."""
    content = file.read_bytes()
    try:
        if is_notebook := file.suffix.lower() == notebooks.SUFFIX:
            content = "\n".join(notebooks.read_cells(file).values()).encode()
        tree = syntax.parse(content) if is_notebook or file.suffix == ".py" else None
    except (SyntaxError, ValueError, UsageError):  # running the file reports the error
        tree = None
    if tree is None:
        return short_hash(content.splitlines()), []
    imports: list[Import] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names]
    return short_hash(code_text(tree)), imports
