"""The syntax trees of workload files, and which of their statements a function depends on."""

import ast
import copy
from collections.abc import Callable, Collection, Iterator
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

    def follow(file: Path, names: Collection[str] | None) -> None:
        """Add the statements that bind `names`. None stands for every name."""
        for statement in _split_statements(file):
            defined = bound_names(statement)
            is_wanted = names is None or not defined or defined & {*names, "*"}
            if is_wanted and statement is not node and (file, statement) not in needed:
                needed[file, statement] = None
                visit(statement, file)

    def visit(code: ast.AST, file: Path) -> None:
        follow(file, global_names(code))
        for neighbour, names in imported(code, file, root):
            follow(neighbour, names)

    visit(node, file)
    return tuple(needed)


def last_name(node: ast.AST) -> str:
    """Return `b` for the node of `b` or of `a.b`, and "" for any other."""
    return getattr(node, "id", getattr(node, "attr", ""))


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
        return frozenset(alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    if isinstance(statement, Definition):
        return frozenset([statement.name])
    if isinstance(statement, ast.For | ast.While | ast.With):
        return frozenset()  # a loop's variable says nothing about what the loop changes
    return frozenset(assigned_names(statement))


@cache
def _split_statements(file: Path) -> list[ast.stmt]:
    """Split each import by name, so that adding a name for one workload leaves the others alone."""
    parts: list[ast.stmt] = []
    for statement in statements(file):
        if not isinstance(statement, Import):
            parts.append(statement)
            continue
        for alias in statement.names:
            parts.append(single := copy.copy(statement))
            single.names = [alias]
    return parts


def imported(code: ast.AST, file: Path, root: Path) -> Iterator[tuple[Path, list[str] | None]]:
    """Yield the files under `root` that the code imports, with the names taken (None: all)."""
    for node in (node for node in ast.walk(code) if isinstance(node, Import)):
        for alias in node.names:
            if isinstance(node, ast.Import):
                base, module = root, ""
            else:
                base = file.parents[node.level - 1] if node.level else root
                module = f"{node.module or ''}."
            if path := _module_file(base, module + alias.name):
                yield path, None
            elif module and (path := _module_file(base, module)):
                yield path, None if alias.name == "*" else [alias.name]


def _module_file(folder: Path, module: str) -> Path | None:
    path = folder.joinpath(*module.removeprefix(BUILT_IN_PACKAGE).split("."))
    return next(filter(Path.is_file, [Path(f"{path}.py"), path / "__init__.py"]), None)
