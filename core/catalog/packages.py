"""What a user's packages do to a workload beyond the names that it imports from them."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from torchtrend.catalog import sources

Placed = tuple[Path, ast.stmt]


def also_needed(needed: Iterable[Placed], file: Path, root: Path) -> set[Placed]:
    """For a function of `file` that depends on the `needed` statements."""
    found = set(_import_effects(file, root))
    for place, statement in needed:
        for node in ast.walk(statement):
            # `import a.b` gives the name `a`, and so all that its __init__.py defines.
            for alias in node.names if isinstance(node, ast.Import) else ():
                module, _ = next(sources.imported(ast.Import([alias]), place, root), (root, None))
                for start in _package_files(module, root) if not alias.asname else ():
                    found.update(_with_dependencies(_statements(start), start, root))
    return found


@cache
def _import_effects(file: Path, root: Path) -> list[Placed]:
    """The statements in packages that act when `file` is imported, such as filling a registry."""
    found: list[Placed] = []
    for module in _reached(file, root):
        if module.parent != root:
            acting = [one for one in _statements(module) if _acts(one, module, root)]
            found += _with_dependencies(acting, module, root)
    return found


def _reached(file: Path, root: Path) -> set[Path]:
    found, waiting = set(), [file]
    while waiting:
        if (module := waiting.pop()) in found:
            continue
        found.add(module)
        waiting += _package_files(module, root)
        for node in ast.walk(_tree(module)):
            if isinstance(node, sources.Import):
                waiting += [one for one, _ in sources.imported(node, module, root)]
    return found


def _package_files(module: Path, root: Path) -> list[Path]:
    """Python runs these before the module."""
    starts = (folder / "__init__.py" for folder in module.parents if root in folder.parents)
    return [start for start in starts if start.is_file() and start != module]


def _tree(module: Path) -> ast.Module:
    try:
        return sources.parse(module)
    except (SyntaxError, ValueError, OSError):  # a workload that does import it will say so
        return ast.Module([], [])


def _statements(module: Path) -> list[ast.stmt]:
    readable = sources.statements(module) if _tree(module).body else []
    return [one for one in readable if not isinstance(one, ast.Pass)]


def _acts(statement: ast.stmt, module: Path, root: Path) -> bool:
    """It defines nothing, or hands what it defines to a decorator of the user's own."""
    if not isinstance(statement, sources.Definition):
        return not sources.bound_names(statement)
    return any(
        isinstance(one, sources.Definition | ast.Assign) and sources.bound_names(one) & names
        for decorator in statement.decorator_list
        if (names := {getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(decorator)})
        for _, one in sources.dependencies(decorator, module, root)
    )


def _with_dependencies(statements: list[ast.stmt], module: Path, root: Path) -> Iterator[Placed]:
    for statement in statements:
        yield module, statement
        yield from sources.dependencies(statement, module, root)
