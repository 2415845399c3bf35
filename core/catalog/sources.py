"""The syntax trees of workload files, and which of their statements a function depends on."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from torchtrend.authoring import declared
from torchtrend.catalog.scopes import assigned_names, global_names
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.projects import syntax
from torchtrend.projects.code_text import code_text

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Import = ast.Import | ast.ImportFrom
FileStatement = tuple[Path, ast.stmt]

text = cache(code_text)


@cache
def parse(file: Path) -> ast.Module:
    """Return the file's tree without what cannot change a timing: docstrings and `@workload`."""
    tree = syntax.parse(file.read_bytes(), str(file))
    for node in ast.walk(tree):
        if isinstance(node, Definition | ast.Module) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = list(filterfalse(_is_workload, node.decorator_list))
    return tree


def definition(function: Callable[..., Any]) -> ast.FunctionDef | ast.Lambda | None:
    """Return the function's node in the tree of its file, or None if it has none."""
    if (code := getattr(function, "__code__", None)) is None:
        return None
    return _definition(code.co_filename, code.co_name, code.co_firstlineno)


@cache
def _definition(file: str, name: str, line: int) -> ast.FunctionDef | ast.Lambda | None:
    if not Path(file).is_file():
        return None
    # The code's first line is that of its first decorator.
    candidates = [
        node
        for node in ast.walk(parse(Path(file)))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == name
        and node.lineno >= line
    ]
    return min(candidates, key=lambda node: node.lineno, default=None)


@cache
def dependencies(node: ast.AST, file: Path, root: Path) -> tuple[FileStatement, ...]:
    """Return the module-level statements under `root` that the node needs.

    Statements that define no name, such as `torch.set_default_dtype(...)`, always count.
    """
    needed: dict[FileStatement, None] = {}

    def follow(file: Path, names: Iterable[str] | None) -> None:
        """Add the statements that bind `names`. None stands for every name."""
        wanted = None if names is None else set(names)
        for statement in statements(file):
            defined = bound_names(statement)
            if defined and wanted is not None and not defined & {*wanted, "*"}:
                continue
            if isinstance(statement, Import):
                for part in _single_imports(statement, wanted):
                    if (file, part) not in needed:
                        needed[file, part] = None
                        for neighbour, inner in imported(part, file, root):
                            follow(neighbour, inner)
            elif (file, statement) not in needed and statement is not node:
                needed[file, statement] = None
                visit(statement, file)

    def visit(node: ast.AST, file: Path) -> None:
        follow(file, global_names(node))
        for inner in ast.walk(node):
            if isinstance(inner, Import):
                for neighbour, names in imported(inner, file, root):
                    follow(neighbour, names)

    visit(node, file)
    return tuple(needed)


def _is_workload(decorator: ast.expr) -> bool:
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    return code_text(called).rpartition(".")[2] == "workload"


@cache
def statements(file: Path) -> list[ast.stmt]:
    """Return the file's top-level statements, without those that declare workloads.

    So an edit to one row of a table of workloads does not change the other rows' revisions.
    """
    lines = {workload.line for workload in declared if Path(workload.file) == file}
    return [
        statement
        for statement in parse(file).body
        if isinstance(statement, Definition)
        or not (
            lines.intersection(range(statement.lineno, (statement.end_lineno or 0) + 1))
            or (isinstance(statement, ast.If) and "__main__" in text(statement.test))
        )
    ]


@cache
def bound_names(statement: ast.stmt) -> frozenset[str]:
    """Return the names that a statement defines. With none, it counts for every workload."""
    if isinstance(statement, Import):
        return frozenset(map(_alias_name, statement.names))
    if isinstance(statement, Definition):
        return frozenset([statement.name])
    if isinstance(statement, ast.For | ast.While | ast.With):
        return frozenset()  # a loop's variable says nothing about what the loop changes
    return frozenset(assigned_names(statement))


def _alias_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _single_imports(statement: Import, wanted: set[str] | None) -> list[Import]:
    """Split an import by name, so that adding a name for one workload leaves the others alone."""
    return [
        _single_import(statement, alias)
        for alias in statement.names
        if wanted is None or _alias_name(alias) in {*wanted, "*"}
    ]


@cache
def _single_import(statement: Import, alias: ast.alias) -> Import:
    if isinstance(statement, ast.Import):
        return ast.copy_location(ast.Import([alias]), statement)
    return ast.copy_location(ast.ImportFrom(statement.module, [alias], statement.level), statement)


def imported(statement: Import, file: Path, root: Path) -> Iterator[tuple[Path, list[str] | None]]:
    """Yield the files under `root` that a statement imports, with the names taken (None: all)."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            options: list[tuple[Path, str, list[str] | None]] = [(root, alias.name, None)]
        else:
            base = file.parents[statement.level - 1] if statement.level else root
            module = statement.module or ""
            names = None if alias.name == "*" else [alias.name]
            options = [(base, f"{module}.{alias.name}", None), (base, module, names)]
        for base, module, names in options:
            path = base.joinpath(*module.removeprefix(BUILT_IN_PACKAGE).split("."))
            files = list(filter(Path.is_file, [Path(f"{path}.py"), path / "__init__.py"]))
            if files:
                yield files[0], names
                break
