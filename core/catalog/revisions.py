"""A workload's revision: it changes with the code that the workload runs, and with nothing else."""

import ast
import dataclasses
import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType

from torchtrend.authoring import Workload
from torchtrend.catalog import sources
from torchtrend.catalog.sources import FileStatement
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


def revision(workload: Workload, root: Path, imports: str | None) -> str:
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
        needed |= _implicit_dependencies({*needed, (file, own_statement)}, file, root)
    yield from sorted(sources.text(statement) for _, statement in needed)


def _implicit_dependencies(
    needed: Iterable[FileStatement], file: Path, root: Path
) -> set[FileStatement]:
    """Return the statements in a user's packages that affect a function which never names them."""
    statements = set(_import_effects(file, root))
    for importer, statement in needed:
        imports = (node for node in ast.walk(statement) if isinstance(node, ast.Import))
        # `import a.b` gives the name `a`, and so all that its __init__.py defines.
        aliases = [alias for node in imports for alias in node.names if not alias.asname]
        for module, _ in sources.imported(ast.Import(aliases), importer, root):
            for init_file in _init_files(module, root):
                statements.update(_with_dependencies(_statements(init_file), init_file, root))
    return statements


@cache
def _import_effects(file: Path, root: Path) -> list[FileStatement]:
    """Return the statements in packages that act when `file` is imported, as on a registry."""
    effects: list[FileStatement] = []
    for module in _imported_files(file, root):
        if module.parent != root:
            statements = [node for node in _statements(module) if _has_effect(node, module, root)]
            effects += _with_dependencies(statements, module, root)
    return effects


def _imported_files(file: Path, root: Path) -> set[Path]:
    """Return the file, and all that Python runs from under `root` to import it."""
    files, pending = set(), [file]
    while pending:
        if (module := pending.pop()) in files:
            continue
        files.add(module)
        pending += _init_files(module, root)
        pending += [path for path, _ in sources.imported(_parse_or_empty(module), module, root)]
    return files


def _init_files(module: Path, root: Path) -> list[Path]:
    """Return the `__init__.py` files that Python runs before the module."""
    candidates = (folder / "__init__.py" for folder in module.parents if root in folder.parents)
    return [file for file in candidates if file.is_file() and file != module]


def _parse_or_empty(module: Path) -> ast.Module:
    try:
        return sources.parse(module)
    except (SyntaxError, ValueError, OSError):  # a workload that imports it reports the error
        return ast.Module([], [])


def _statements(module: Path) -> list[ast.stmt]:
    statements = sources.statements(module) if _parse_or_empty(module).body else []
    return [statement for statement in statements if not isinstance(statement, ast.Pass)]


def _has_effect(statement: ast.stmt, module: Path, root: Path) -> bool:
    """True if the statement defines nothing, or passes its definition to a user's decorator."""
    if not isinstance(statement, sources.Definition):
        return not sources.bound_names(statement)
    for decorator in statement.decorator_list:
        names = set(map(sources.last_name, ast.walk(decorator)))
        for _, source in sources.dependencies(decorator, module, root):
            is_definition = isinstance(source, sources.Definition | ast.Assign)
            if is_definition and sources.bound_names(source) & names:
                return True
    return False


def _with_dependencies(
    statements: list[ast.stmt], module: Path, root: Path
) -> Iterator[FileStatement]:
    for statement in statements:
        yield module, statement
        yield from sources.dependencies(statement, module, root)
