"""The statements in a user's packages that affect a workload although it never names them."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from torchtrend.catalog import sources
from torchtrend.catalog.sources import FileStatement


def implicit_dependencies(
    needed: Iterable[FileStatement], file: Path, root: Path
) -> set[FileStatement]:
    """Return what else a function of `file` depends on, given the statements that it names."""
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
        for node in ast.walk(_parse_or_empty(module)):
            if isinstance(node, sources.Import):
                pending += [path for path, _ in sources.imported(node, module, root)]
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
        names = {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(decorator)}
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
