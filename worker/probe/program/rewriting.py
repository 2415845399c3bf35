"""Rewriting a program's syntax tree, so that its loops and their conditions pass through us.

    for batch in loader:            for batch in __torchtrend_loop__(site, loader):
        if step % 500 == 0:             if __torchtrend_every__(site, step, 500, 0):
        if step >= last:                if __torchtrend_compare__(site, step, last):

No file is changed, and lines keep their numbers. A site is a tuple that begins with a key and a
line. The key names no line, so that it holds in two commits of one project.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from typing import Any, Callable, Container, Sequence

from torchtrend.worker.probe.program import effects

LOOP, EVERY, COMPARE = "__torchtrend_loop__", "__torchtrend_every__", "__torchtrend_compare__"

COMPILERS = re.compile("jit|compile|script|trace|vectorize")  # these read a function's bytecode
CLOCKS = re.compile("time|clock|elapsed|perf_counter|monotonic|deadline|now")
# These count bad luck, so how they have moved says nothing of how they will.
NOT_PROGRESS = re.compile("patience|bad|improv|stale|retr(y|ies)|attempt|fail|error|nan|best")
CONSUMERS = {"sum", "min", "max", "list", "tuple"}  # they run a generator to its end at once
SUSPENDING = ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith
COMPARISONS = ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq, ast.In

Filter = Callable[[str, Any], bool]  # takes a function's name, and a loop or a condition in it


def rewrite(
    tree: ast.Module, file: str, keys: Container[str] | None = None, allows: Filter | None = None
) -> ast.Module:
    """Rewrite the sites that have those keys, or else all. `file` is the name that users see."""
    rewritten: ast.Module = _Rewriter(tree, file, keys, allows).visit(tree)
    return ast.fix_missing_locations(rewritten)


def rewrite_cells(cells: dict[str, ast.Module], file: str, keys: Container[str] | None) -> None:
    """Rewrite a notebook's cells in place, as one file. A key names no cell, but a line does."""
    statements = [statement for tree in cells.values() for statement in tree.body]
    rewriter = _Rewriter(ast.Module(statements, []), file, keys, None)
    for name, tree in cells.items():
        rewriter.place = name
        ast.fix_missing_locations(rewriter.visit(tree))


class _Rewriter(ast.NodeTransformer):
    def __init__(
        self, tree: ast.AST, file: str, keys: Container[str] | None, allows: Filter | None
    ) -> None:
        self._file, self._keys, self._allows = file, keys, allows
        self.place = file  # in which lines are counted
        self._function, self._in_loop = "", False
        self._seen: Counter[str] = Counter()
        self._compiled = {"forward"} | {
            effects.last_name(call.args[0])
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and call.args
            if COMPILERS.search(effects.last_name(call.func))
        }

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.name in self._compiled or COMPILERS.search(effects.names(*node.decorator_list)):
            return node
        outer = self._function, self._in_loop
        self._function, self._in_loop = node.name, False
        self.generic_visit(node)
        self._function, self._in_loop = outer
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        site = self._loop_site(node, f"for {effects.names(node.target)}")
        self._visit_loop(node)
        if site:
            node.iter = _call(LOOP, site, node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        site = None if node.orelse else self._loop_site(node, f"while {effects.names(node.test)}")
        node.test = self._condition(node.test, effects.NONE, effects.END)
        self._visit_loop(node)
        if not site:
            return node
        leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
        passes = ast.copy_location(ast.Call(ast.Name(LOOP, ast.Load()), [site], []), node.test)
        body = [ast.copy_location(leave, node.test), *node.body]
        return ast.copy_location(ast.For(ast.Tuple([], ast.Store()), passes, body, []), node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        first = node.generators[0]
        site = self._loop_site(node, f"each {effects.names(first.target)}")
        self.generic_visit(node)
        if site and not first.is_async:
            first.iter = _call(LOOP, site, first.iter)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        argument = node.args[0] if len(node.args) == 1 else None
        if isinstance(argument, ast.GeneratorExp) and effects.last_name(node.func) in CONSUMERS:
            self.visit_ListComp(argument)
            return node
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        if_true, if_false = effects.of_branches(node, self._in_loop)
        node.test = self._condition(node.test, if_true, if_false)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self._flag(node.value, effects.names(*node.targets))
        return self.generic_visit(node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and self._flag(node.value, self._function)
        return self.generic_visit(node)

    def _visit_loop(self, node: ast.For | ast.While) -> None:
        outer, self._in_loop = self._in_loop, True
        self.generic_visit(node)
        self._in_loop = outer

    def _flag(self, value: ast.expr, name: str) -> ast.expr:
        """Rewrite a condition that is kept under a name, and that is tested somewhere else."""
        if not isinstance(value, (ast.Compare, ast.BoolOp, ast.UnaryOp)):
            return value
        return self._condition(value, *effects.of_flag(name), is_tested=False)

    def _condition(
        self, node: ast.expr, if_true: str, if_false: str, is_tested: bool = True
    ) -> ast.expr:
        """Rewrite the comparisons in a condition, given the effect of each of its outcomes."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._condition(v, if_true, if_false, is_tested) for v in node.values]
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = self._condition(node.operand, if_false, if_true)
        elif _is_remainder(node) and is_tested and if_false:
            return self._every(node, node, ast.Constant(0), is_negated=True)
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self._comparison(node, if_true, if_false, is_tested)
        return node

    def _comparison(
        self, node: ast.Compare, if_true: str, if_false: str, is_tested: bool
    ) -> ast.expr:
        operator, left, right = node.ops[0], node.left, node.comparators[0]
        if _is_remainder(left) and isinstance(operator, (ast.Eq, ast.NotEq)):
            is_negated = isinstance(operator, ast.NotEq)
            matters = not is_tested or bool(if_false if is_negated else if_true)
            return self._every(node, left, right, is_negated) if matters else node
        words = effects.names(node)
        is_number = not isinstance(right, ast.Constant) or isinstance(right.value, (int, float))
        matters = bool(if_true or if_false) and is_number and not NOT_PROGRESS.search(words)
        if not matters or not isinstance(operator, COMPARISONS):
            return node
        facts = type(operator).__name__, if_true, if_false, bool(CLOCKS.search(words))
        site = self._site(node, f"if {words}", *facts)
        return _call(COMPARE, site, left, right) if site else node

    def _every(self, node: ast.expr, remainder: Any, value: ast.expr, is_negated: bool) -> ast.expr:
        site = self._site(node, f"every {effects.names(node)}", is_negated)
        return _call(EVERY, site, remainder.left, remainder.right, value) if site else node

    def _loop_site(self, node: ast.stmt | ast.expr, words: str) -> ast.expr | None:
        """Return None for a loop that can be suspended, since other loops would run within it."""
        if any(isinstance(inner, SUSPENDING) for inner in ast.walk(node)):
            return None
        return self._site(node, words)

    def _site(self, node: ast.stmt | ast.expr, words: str, *facts: Any) -> ast.expr | None:
        name = f"{self._file} {self._function}: {words}"
        self._seen[name] += 1
        key = f"{name} #{self._seen[name]}"
        is_allowed = self._allows is None or self._allows(self._function, node)
        if not is_allowed or (self._keys is not None and key not in self._keys):
            return None
        site: Any = key, f"{self.place}:{node.lineno}", *facts
        return ast.Constant(site)


def _is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


def _call(name: str, site: ast.expr, *arguments: ast.expr) -> ast.expr:
    call = ast.Call(ast.Name(name, ast.Load()), [site, *arguments], [])
    return ast.copy_location(call, arguments[0])


def is_in(file: str, keys: Sequence[str]) -> bool:
    """True if one of the keys is that of a site in the file."""
    return any(key.startswith(f"{file} ") for key in keys)
