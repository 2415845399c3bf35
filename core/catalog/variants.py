"""Which variants a workload returns, found without running it on torch."""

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


class NothingCallable(Exception):
    """The workload surely returns neither a callable nor a dict of callables."""


def variants(workload: Workload, device: str, params: Params) -> tuple[str | None, ...]:
    """Where neither the source nor a call tells, none is listed, and the first probe finds them."""
    node = sources.definition(inspect.unwrap(workload.function))
    written = _as_written(node) if isinstance(node, ast.FunctionDef) else None
    return written or _as_called(workload, device, params)


@cache
def _as_written(function: ast.FunctionDef) -> tuple[str | None, ...] | None:
    own = list(_own_nodes(function))
    nested = {node.name for node in own if isinstance(node, ast.FunctionDef)}
    returned = [node.value for node in own if isinstance(node, ast.Return) and node.value]
    if not returned and not any(isinstance(node, ast.Raise) for node in own):
        raise NothingCallable("it has no return statement")
    answers: set[tuple[str | None, ...] | None] = set()
    for value in returned:
        if isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in nested):
            answers.add(NO_VARIANTS)
        elif isinstance(value, ast.Dict) and all(isinstance(k, ast.Constant) for k in value.keys):
            keys = (str(key.value) for key in value.keys if isinstance(key, ast.Constant))
            answers.add(tuple(dict.fromkeys(keys)))
        else:
            answers.add(None)
    return answers.pop() if len(answers) == 1 else None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, sources.Definition | ast.Lambda):
            yield from _own_nodes(child)


def _as_called(workload: Workload, device: str, params: Params) -> tuple[str | None, ...]:
    def give_up(*_: object) -> NoReturn:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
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
        raise NothingCallable(f"it returns {result!r:.60}")
    return NO_VARIANTS
