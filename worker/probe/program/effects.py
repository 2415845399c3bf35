"""What a branch of a program does, as far as its syntax shows: nothing much, work, or an end.

A shortened run steers a condition only towards work or an end. The arithmetic of a learning rate,
for example, stays as it is.
"""

from __future__ import annotations

import ast
import re
from typing import Sequence

NONE, WORK, END = "", "work", "end"

STOP_FLAGS = re.compile(r"stop|done|finish|\bexit")
GO_FLAGS = re.compile("running|keep_|continue")
WORK_FLAGS = re.compile(r"eval|valid|(\b|_)val(\b|_)|save|checkpoint|ckpt|test|sample")
TRIVIAL_CALLS = {
    *("print", "len", "min", "max", "sum", "abs", "round", "int", "float", "str", "format", "join"),
    *("append", "item", "time", "perf_counter", "monotonic", "cos", "sqrt", "exp", "pow"),
    *("debug", "info", "warn", "warning", "error", "set_description", "set_postfix"),
}


def of_branches(node: ast.If, in_loop: bool) -> tuple[str, str]:
    """Return the effects of an `if` whose condition is true, and whose condition is false."""
    if_true, if_false = _of_block(node.body, in_loop), _of_block(node.orelse, in_loop)
    last = node.body[-1]
    skips_rest = isinstance(last, ast.Continue) or (isinstance(last, ast.Return) and not last.value)
    return if_true, if_false or (WORK if skips_rest and if_true != END else NONE)


def of_flag(name: str) -> tuple[str, str]:
    """Return the effects of setting a flag of that name to true, and to false."""
    if STOP_FLAGS.search(name):
        return END, NONE
    return WORK if WORK_FLAGS.search(name) else NONE, END if GO_FLAGS.search(name) else NONE


def names(*nodes: ast.AST) -> str:
    """Return the names and attributes that the nodes mention, in lower case."""
    mentions = (last_name(inner) for node in nodes for inner in ast.walk(node))
    return " ".join(filter(None, mentions)).lower()


def last_name(node: ast.AST) -> str:
    """Return "save" for `save` and for `torch.save`."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _of_block(block: Sequence[ast.stmt], in_loop: bool) -> str:
    effects = [_of_statement(statement, in_loop) for statement in block]
    return END if END in effects else WORK if WORK in effects else NONE


def _of_statement(statement: ast.stmt, in_loop: bool) -> str:
    if isinstance(statement, ast.Break) or (in_loop and isinstance(statement, ast.Return)):
        return END
    if isinstance(statement, ast.Raise):
        return NONE
    if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
        if_true, if_false = of_flag(names(*statement.targets))
        value = statement.value.value
        return if_true if value is True else if_false if value is False else NONE
    calls = {last_name(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
    if isinstance(statement, ast.Expr) and "exit" in calls:
        return END
    return WORK if calls - TRIVIAL_CALLS else NONE
