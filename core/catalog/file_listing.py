"""List the cases of one workload file. Runs in isolation."""

import inspect
import traceback
from pathlib import Path
from typing import Any

from torchtrend.authoring import DEVICE_TYPES, Params, Workload
from torchtrend.catalog import isolation, patterns
from torchtrend.catalog.header import declared_packages
from torchtrend.catalog.revisions import revision
from torchtrend.catalog.variants import NotCallableError, variants
from torchtrend.loading import load
from torchtrend.model.cases import Case

MAX_NAME_LENGTH = 300  # Postgres indexes case names, and limits an index entry's size

Listing = dict[str, list[dict[str, Any]]]


def list_file(
    source: str, file: Path, root: Path, project: dict[str, Any] | None = None
) -> Listing:
    listing: Listing = {"workloads": [], "problems": []}
    try:
        workloads = load(source)
        packages = declared_packages(file)
    except (Exception, SystemExit) as error:
        return {"workloads": [], "problems": [_problem_from(error, file, root)]}
    # Revisions come before any set-up is called, since that may change what a closure holds.
    revisions = [
        revision(workload, root, project["imports"] if project else None) for workload in workloads
    ]
    for workload, workload_revision in zip(workloads, revisions, strict=True):
        location = {"file": str(file), "line": workload.line, "workload": workload.name}
        shared = {
            "workload": workload.name,
            "revision": workload_revision,
            "description": (workload.function.__doc__ or "").strip().partition("\n")[0],
            "op": workload.op,
            "family": workload.family,
            "packages": (*packages, *project["packages"]) if project else packages,
            "project": project and project["folder"],
            "source": source,
        }
        try:
            listing["workloads"].append({**location, "shared": shared, **_cases(workload)})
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
                for variant in variants(workload, device, params):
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
