"""Which module-level names a piece of code reads and binds.

The answer decides which statements go into a revision. `symtable` cannot give it, because it treats
comprehensions and annotations differently in each version of Python.
"""

import ast
from dataclasses import dataclass, field
from functools import cache

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass
class _Scope:
    owner: ast.AST | None = None  # None for the module
    parent: "_Scope | None" = None
    read: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    declared_global: set[str] = field(default_factory=set)
    declared_nonlocal: set[str] = field(default_factory=set)

    def is_global(self, name: str, *, from_inside: bool = False) -> bool:
        if self.parent is None:
            return True
        if not (from_inside and isinstance(self.owner, ast.ClassDef)):  # methods skip their class
            if name in self.declared_global:
                return True
            if name in self.bound - self.declared_nonlocal:
                return False
        return self.parent.is_global(name, from_inside=True)


@cache
def global_names(node: ast.AST) -> set[str]:
    """Return the module-level names that the code reads."""
    scopes = _scopes(node)
    if any(scope.is_global(name) for scope in scopes for name in scope.declared_nonlocal):
        # An inner function was taken out of its scope, so any of its names may be global.
        return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    return {name for scope in scopes for name in scope.read if scope.is_global(name)}


def assigned_names(code: ast.AST) -> set[str]:
    """Return the module-level names that the code binds or deletes."""
    return _scopes(code)[0].bound


def _scopes(root: ast.AST) -> list[_Scope]:
    """Return the module's scope, and then those that the code opens."""
    scopes = [_Scope()]
    pending = [(root, scopes[0])]
    while pending:
        node, scope = pending.pop()
        _record_names(node, scope)
        outside, inside = _children(node)
        pending += [(child, scope) for child in outside]
        if inside:
            scopes.append(_Scope(node, scope))
            pending += [(child, scopes[-1]) for child in inside]
    return scopes


def _children(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """Return the children that run in the scope around the node, and those in its own scope."""
    children = list(ast.iter_child_nodes(node))
    inside: list[ast.AST] = []
    if isinstance(node, Comprehension):
        first, *others = node.generators
        results = [child for child in children if isinstance(child, ast.expr)]
        return [first.iter], [first.target, *first.ifs, *others, *results]
    if isinstance(node, Function | ast.ClassDef):
        inside += node.body if isinstance(node.body, list) else [node.body]
    outside = [child for child in children if child not in inside]
    if isinstance(node, Function):
        parameters = [part for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)]
        inside += [ast.Name(parameter.arg, ast.Store()) for parameter in parameters]
    return outside, inside


def _record_names(node: ast.AST, scope: _Scope) -> None:
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            scope.read.add(name)
        case ast.Name(id=name) | ast.MatchMapping(rest=str(name)):
            scope.bound.add(name)
        case ast.alias(name=name):
            scope.bound |= {node.asname or name.partition(".")[0]} - {"*"}
        case ast.Global(names=names):
            scope.declared_global.update(names)
        case ast.Nonlocal(names=names):
            scope.declared_nonlocal.update(names)
        case ast.NamedExpr(target=ast.Name(id=name)):  # it reaches out of comprehensions
            while isinstance(scope.owner, Comprehension) and scope.parent:
                scope = scope.parent
            if scope.parent:
                scope.bound.add(name)
        case _ if defined := getattr(node, "name", None):  # def, class, `except as`, patterns
            scope.bound |= {defined} if isinstance(defined, str) else set()
