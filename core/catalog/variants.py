"""Find the variants that a workload returns, without running it on torch."""

import ast
import inspect
import signal
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NoReturn

from torchtrend.authoring import Params, Workload
from torchtrend.catalog import sources

CALL_LIMIT_SECONDS = 1.0  # a set-up that loops on a stub's truth would never end
NO_VARIANTS: tuple[str | None, ...] = (None,)


class NotCallableError(Exception):
    """The workload surely returns neither a callable nor a dict of callables."""


def variants(workload: Workload, device: str, params: Params) -> tuple[str | None, ...]:
    """Return the variants' names, read from the source or else from a call on stubs.

    If neither tells, the workload is listed without variants, and the first probe finds them.
    """
    node = sources.definition(inspect.unwrap(workload.function))
    names = _from_source(node) if isinstance(node, ast.FunctionDef) else None
    return names or _from_call(workload, device, params)


@cache
def _from_source(function: ast.FunctionDef) -> tuple[str | None, ...] | None:
    """Return the variants that all return statements agree on, or None if the source is unclear."""
    nodes = list(_own_nodes(function))
    nested = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    if not returned and not any(isinstance(node, ast.Raise) for node in nodes):
        raise NotCallableError("it has no return statement")
    candidates: set[tuple[str | None, ...] | None] = set()
    for value in returned:
        if isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in nested):
            candidates.add(NO_VARIANTS)
        elif isinstance(value, ast.Dict) and all(isinstance(k, ast.Constant) for k in value.keys):
            keys = (str(key.value) for key in value.keys if isinstance(key, ast.Constant))
            candidates.add(tuple(dict.fromkeys(keys)))
        else:
            candidates.add(None)
    return candidates.pop() if len(candidates) == 1 else None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a function's nodes, without descending into the functions and classes inside it."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, sources.Definition | ast.Lambda):
            yield from _own_nodes(child)


def _from_call(workload: Workload, device: str, params: Params) -> tuple[str | None, ...]:
    def time_out(*_: object) -> NoReturn:
        raise TimeoutError

    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, CALL_LIMIT_SECONDS)
    try:
        result = workload.function(device, **params)
    except (Exception, SystemExit):
        return NO_VARIANTS
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if isinstance(result, Mapping) and result:
        return tuple(map(str, result))
    if not callable(result):
        raise NotCallableError(f"it returns {result!r:.60}")
    return NO_VARIANTS
