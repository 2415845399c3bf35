"""Reads setup.cfg and setup.py. setup.py is never run, so what it computes is compared as code."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from torchtrend.projects import syntax
from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    Declaration,
    Groups,
    Include,
    OpaqueLine,
    declare_indexes,
)
from torchtrend.projects.pins.formats.manifests import Entry, group_entries
from torchtrend.projects.pins.formats.requirements import parse_requirements
from torchtrend.projects.requirement_files import requirement_lines

_KEYWORDS = ("install_requires", "extras_require", "dependency_links", None)  # None is `**more`
_FILE_NAME = re.compile(r"[\w./-]*\w\.(txt|in|lock|toml|json|ya?ml)")


def read_setup_cfg(text: str) -> Groups:
    config = configparser.RawConfigParser()
    config.read_string(text)
    lists = [(DEFAULT_GROUP, config.get("options", "install_requires", fallback=""))]
    if config.has_section("options.extras_require"):
        lists += config.items("options.extras_require")
    links = config.get("options", "dependency_links", fallback="").split()
    entries: list[Entry] = [(DEFAULT_GROUP, declare_indexes(*links))]
    for group, value in lists:
        if value.startswith("file:"):
            files = re.findall(r"[^\s,]+", value.removeprefix("file:"))
            entries.append((group, list(map(Include, files))))
        else:
            entries.append((group, parse_requirements(requirement_lines(value))))
    return group_entries(entries)


def read_setup_py(text: str) -> Groups:
    with warnings.catch_warnings(action="ignore"):
        module = syntax.parse(text)
    return group_entries(
        (group, _parse_argument(value, module))
        for keyword in ast.walk(module)
        if isinstance(keyword, ast.keyword) and keyword.arg in _KEYWORDS
        for group, value in _requirement_lists(keyword)
    )


def _requirement_lists(keyword: ast.keyword) -> Iterator[tuple[str, ast.expr]]:
    """Yield each list of requirements in one argument of `setup`, with the name of its group."""
    if keyword.arg != "extras_require":
        yield DEFAULT_GROUP, keyword.value
    elif isinstance(keyword.value, ast.Dict):
        for key, value in zip(keyword.value.keys, keyword.value.values, strict=True):
            yield str(key.value) if isinstance(key, ast.Constant) else "extras", value
    else:
        yield "extras", keyword.value


def _parse_argument(value: ast.expr, module: ast.Module) -> list[Declaration]:
    code = [*_defining_statements(value, module), value]
    nodes = [node for part in code for node in ast.walk(part)]
    lists = [node for node in nodes if isinstance(node, ast.List | ast.Tuple | ast.Set)]
    list_items = [_string_value(item) for node in lists for item in node.elts]
    texts = [text for node in nodes if (text := _string_value(node))]
    files = [text for text in texts if _FILE_NAME.fullmatch(text)]
    modules = [path for node in nodes for path in _imported_files(node)]
    requirements = [text for text in list_items if _is_requirement(text) and text not in files]
    requirements += [text for text in texts if text not in list_items and _is_torch_pin(text)]
    links = [text for text in list_items if text.startswith(("http://", "https://"))]
    declarations = parse_requirements(requirements)
    declarations += [*declare_indexes(*links), *map(Include, files + modules)]
    if not all(map(_is_literal, code)):
        lines = [line for part in code for line in _without_other_packages(part).splitlines()]
        declarations += [OpaqueLine(line.strip()) for line in lines]
    return declarations


def _defining_statements(value: ast.expr, module: ast.Module) -> list[ast.stmt]:
    """Return the statements that the names in `value` depend on, directly or through others."""
    statements = list(_statements_outside(module.body, value))
    names, chosen = _names(value), set[ast.stmt]()
    while more := [s for s in statements if s not in chosen and _changed_names(s) & names]:
        chosen.update(more)
        names = names.union(*map(_names, more))
    return [statement for statement in statements if statement in chosen]


def _statements_outside(body: list[ast.stmt], value: ast.expr) -> Iterator[ast.stmt]:
    """Yield the statements other than the `setup` call, which may be in a function or an `if`."""
    for statement in body:
        if value not in ast.walk(statement):
            yield statement
        else:
            for field in ("body", "orelse"):
                yield from _statements_outside(getattr(statement, field, []), value)


def _names(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def _changed_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    names: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Expr):  # a call may change its object or its arguments
            names |= _names(node)
        elif isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
            names |= set() if isinstance(node.ctx, ast.Load) else _names(node)
    return names


def _imported_files(node: ast.AST) -> Iterator[str]:
    """Yield the paths that the modules of an import would have if they were the project's own."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        package = getattr(node, "module", None)
        for module in filter(None, [package, *(f"{package or ''}.{a.name}" for a in node.names)]):
            path = module.strip(".").replace(".", "/")
            for folder in ("", "src/"):
                yield from (f"{folder}{path}.py", f"{folder}{path}/__init__.py")


def _is_literal(code: ast.AST) -> bool:
    """True for a name, or for a list of texts that is perhaps assigned to a name."""
    value = code.value if isinstance(code, ast.Assign | ast.AnnAssign) else code
    if isinstance(value, ast.List | ast.Tuple):
        return all(map(_string_value, value.elts))
    return isinstance(value, ast.Name)


def _without_other_packages(code: ast.AST) -> str:
    """Return the code without the other packages in its lists, which are declared already."""
    copy = syntax.parse(ast.unparse(code))
    for node in ast.walk(copy):
        if isinstance(node, ast.List):
            node.elts = [item for item in node.elts if not _is_other_package(_string_value(item))]
    return ast.unparse(copy)


def _string_value(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_other_package(text: str) -> bool:
    return text[:1].isalpha() and _is_requirement(text) and not re.match(r"torch\b|cu\d|cpu$", text)


def _is_torch_pin(text: str) -> bool:
    return bool(re.match(r"torch\s*[=<>~!@].*\d\.\d", text)) and _is_requirement(text)


def _is_requirement(text: str) -> bool:
    with suppress(InvalidRequirement):
        return bool(Requirement(text))
    return False
