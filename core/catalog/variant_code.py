"""Find the source of one variant of a workload, to show to a person."""

import ast
import textwrap
from importlib.util import decode_source

from torchtrend.catalog.discovery import locate
from torchtrend.model.cases import Case
from torchtrend.projects import syntax


def variant_code(case: Case, variant: str) -> str | None:
    """Return the variant's entry in the returned dict, after the inner functions that it calls.

    If no dict spells it out, return the whole workload, or None if that cannot be found either.
    """
    try:
        text = decode_source(locate(case.source)[0].read_bytes())
        functions = [node for node in syntax.parse(text).body if isinstance(node, ast.FunctionDef)]
    except (OSError, SyntaxError, ValueError):
        return None
    named = [function for function in functions if function.name == case.workload]
    entries = [(f, *entry) for f in named or functions for entry in _entries(f, variant)]
    if len(entries) == 1:
        function, key, value = entries[0]
        entry = ": ".join(_source(text, node) for node in (key, value))
        parts = [*(_source(text, inner) for inner in _inner_functions_used(value, function)), entry]
    else:
        parts = [_source(text, function) for function in named]
    lines = "\n\n".join(parts).splitlines()
    if len(lines) > 60:  # about a screen
        lines[60:] = ["…"]
    return "\n".join(lines) or None


def _entries(function: ast.FunctionDef, variant: str) -> list[tuple[ast.expr, ast.expr]]:
    return [
        (key, value)
        for statement in function.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant) and str(key.value) == variant
    ]


def _inner_functions_used(value: ast.expr, function: ast.FunctionDef) -> list[ast.FunctionDef]:
    """Return the inner functions that the value uses, directly or through later ones."""
    used: list[ast.FunctionDef] = []
    for inner in reversed([node for node in function.body if isinstance(node, ast.FunctionDef)]):
        nodes = (node for caller in (value, *used) for node in ast.walk(caller))
        if any(isinstance(node, ast.Name) and node.id == inner.name for node in nodes):
            used.insert(0, inner)
    return used


def _source(text: str, node: ast.expr | ast.stmt) -> str:
    return textwrap.dedent(ast.get_source_segment(text, node, padded=True) or "").strip()
