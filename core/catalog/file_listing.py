"""List the cases of one workload file. Runs in isolation."""

import ast
import inspect
import signal
import traceback
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from torchtrend.authoring import DEVICE_TYPES, Params, Workload
from torchtrend.catalog import isolation, patterns, sources
from torchtrend.catalog.header import declared_packages
from torchtrend.catalog.revisions import revision
from torchtrend.loading import load
from torchtrend.model.cases import Case

MAX_NAME_LENGTH = 300  # Postgres indexes case names, and limits an index entry's size
CALL_LIMIT_SECONDS = 1.0  # a set-up that loops on a stub's truth would never end
NO_VARIANTS = (None,)

Listing = dict[str, list[dict[str, Any]]]
Variants = tuple[str | None, ...]


class NotCallableError(Exception):
    """The workload surely returns neither a callable nor a dict of callables."""


def list_file(source: str, file: Path, root: Path, imports: str | None) -> Listing:
    try:
        workloads = load(source)
        packages = declared_packages(file)
    except (Exception, SystemExit) as error:
        return {"workloads": [], "problems": [_problem_from(error, file, root)]}
    # Revisions come before any set-up is called, since that may change what a closure holds.
    revisions = [revision(workload, root, imports) for workload in workloads]
    listing: Listing = {"workloads": [], "problems": []}
    for workload, workload_revision in zip(workloads, revisions, strict=True):
        location = {"file": str(file), "line": workload.line, "workload": workload.name}
        shared = {
            "workload": workload.name,
            "revision": workload_revision,
            "description": (workload.function.__doc__ or "").strip().partition("\n")[0],
            "op": workload.op,
            "family": workload.family,
            "source": source,
        }
        try:
            entry = {"shared": shared, "packages": packages, **_cases(workload)}
            listing["workloads"].append(location | entry)
        except NotCallableError as error:
            message = f"{workload.name} must return a callable or a dict of them, but {error}"
            listing["problems"].append({**location, "message": message})
        except Exception as error:
            listing["problems"].append({**location, "message": f"{workload.name}: {error}"})
    return listing


def _cases(workload: Workload) -> dict[str, Any]:
    """Return, by device type, the declared cases and those at the other device type's sizes."""
    cases: dict[str, list[dict[str, Any]]] = {device: [] for device in DEVICE_TYPES}
    other_sizes: dict[str, list[dict[str, Any]]] = {device: [] for device in DEVICE_TYPES}
    for device, own_grid in workload.params.items():
        names: set[str] = set()
        other_grid = [
            params for grid in workload.params.values() for params in grid if params not in own_grid
        ]
        for target, grid in [(cases, own_grid), (other_sizes, other_grid)]:
            for params in grid:
                for variant in _variants(workload, device, params):
                    name = Case(workload.name, variant, params).name
                    if name in names and target is cases:
                        raise ValueError(f"the case {name} is declared twice")
                    names.add(name)
                    target[device].append(_case(workload, name, variant, params))
    return {"cases": cases, "other_sizes": other_sizes}


def _case(workload: Workload, name: str, variant: str | None, params: Params) -> dict[str, Any]:
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"a case's name must be printable and at most {MAX_NAME_LENGTH} long")
    suites = [
        suite
        for suite, globs in workload.suites.items()
        if any(patterns.glob(glob)(name) for glob in globs)
    ]
    return {"variant": variant, "params": params, "suites": suites, "work": _work(workload, params)}


def _work(workload: Workload, params: Params) -> float | None:
    if workload.work is None:
        return None
    code = getattr(workload.work, "__code__", None)
    if code is not None and not code.co_flags & inspect.CO_VARKEYWORDS:  # pass only what it names
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        params = {name: value for name, value in params.items() if name in named}
    try:
        work = float(workload.work(**params))
    except Exception as error:
        raise ValueError(f"work= fails on {params}: {error}") from None
    if not 0 <= work < float("inf"):
        raise ValueError(f"work= gives {work} for {params}; it must be finite and not negative")
    return work


def _variants(workload: Workload, device: str, params: Params) -> Variants:
    """Return the variants' names, read from the source or else from a call on stubs.

    If neither tells, the workload is listed without variants, and the first probe finds them.
    """
    node = sources.definition(inspect.unwrap(workload.function))
    names = _variants_from_source(node) if isinstance(node, ast.FunctionDef) else None
    return names or _variants_from_call(workload, device, params)


@cache
def _variants_from_source(function: ast.FunctionDef) -> Variants | None:
    """Return the variants that all return statements agree on, or None if the source is unclear."""
    nodes = list(_own_nodes(function))
    nested = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    if not returned and not any(isinstance(node, ast.Raise) for node in nodes):
        raise NotCallableError("it has no return statement")
    candidates: set[Variants | None] = set()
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


def _variants_from_call(workload: Workload, device: str, params: Params) -> Variants:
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


def _problem_from(error: BaseException, file: Path, root: Path) -> dict[str, Any]:
    """Describe an error, and locate it at the deepest line of the user's own code."""
    path, line, message = str(file), getattr(error, "lineno", None) or 1, str(error)
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename).is_relative_to(root):
            path, line = frame.filename, frame.lineno or 1
    if isinstance(error, SyntaxError):
        message = error.msg
        if error.filename and Path(error.filename).is_relative_to(root):
            path, line = error.filename, error.lineno or 1
    if "null bytes" in message:  # Python's own words, which do not tell the usual cause
        message += "; if the file or one that it imports is saved as UTF-16, save it as UTF-8"
    if path != str(file):
        message += f" (imported by {file.name})"
    return {"file": path, "line": line, "message": f"{type(error).__name__}: {message}"}


def _failed_listing(file: Path, reason: str) -> Listing:
    message = f"listing its workloads {reason}; keep work out of the file's top level"
    return {"workloads": [], "problems": [{"file": str(file), "line": 1, "message": message}]}


if __name__ == "__main__":
    isolation.serve(list_file, on_failure=_failed_listing)
