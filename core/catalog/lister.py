"""The cases of one workload file. Runs in isolation."""

import traceback
from pathlib import Path
from typing import Any

from torchtrend.authoring import DEVICE_TYPES, Params, Workload
from torchtrend.catalog import isolation, patterns
from torchtrend.catalog.header import declared_packages
from torchtrend.catalog.revisions import revision
from torchtrend.catalog.variants import NothingCallable, variants
from torchtrend.loading import load
from torchtrend.model.cases import Case

MAX_NAME_LENGTH = 300  # Postgres indexes case names

Listing = dict[str, list[dict[str, Any]]]


def list_file(
    source: str, file: Path, root: Path, project: dict[str, Any] | None = None
) -> Listing:
    listing: Listing = {"workloads": [], "problems": []}
    try:
        workloads = load(source)
        packages = declared_packages(file)
    except (Exception, SystemExit) as error:
        return {"workloads": [], "problems": [_located(error, file, root)]}
    # Before any set-up is called, since that may change what a closure holds.
    revisions = [
        revision(workload, root, project["imports"] if project else None) for workload in workloads
    ]
    for workload, found in zip(workloads, revisions, strict=True):
        place = {"file": str(file), "line": workload.line, "workload": workload.name}
        shared = {
            "workload": workload.name,
            "revision": found,
            "description": (workload.function.__doc__ or "").strip().partition("\n")[0],
            "op": workload.op,
            "family": workload.family,
            "packages": (*packages, *project["packages"]) if project else packages,
            "project": project and project["folder"],
            "source": source,
        }
        try:
            listing["workloads"].append({**place, "shared": shared, **_cases(workload)})
        except NothingCallable as error:
            message = f"{workload.name} must return a callable or a dict of them, but {error}"
            listing["problems"].append({**place, "message": message})
        except Exception as error:
            listing["problems"].append({**place, "message": f"{workload.name}: {error}"})
    return listing


def _cases(workload: Workload) -> dict[str, Any]:
    """By device type, its own cases and those at the sizes that are declared for the other."""
    cases: dict[str, list[dict[str, Any]]] = {device: [] for device in DEVICE_TYPES}
    other_sizes: dict[str, list[dict[str, Any]]] = {device: [] for device in DEVICE_TYPES}
    for device, own in workload.params.items():
        names: set[str] = set()
        others = [p for grid in workload.params.values() for p in grid if p not in own]
        for into, grid in [(cases, own), (other_sizes, others)]:
            for params in grid:
                for variant in variants(workload, device, params):
                    name = Case(workload.name, variant, params).name
                    if name in names and into is cases:
                        raise ValueError(f"the case {name} is declared twice")
                    names.add(name)
                    into[device].append(_case(workload, name, variant, params))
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
    if code is not None and not code.co_flags & 0x08:  # without **kwargs, it gets what it names
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        params = {name: value for name, value in params.items() if name in named}
    try:
        work = float(workload.work(**params))
    except Exception as error:
        raise ValueError(f"work= fails on {params}: {error}") from None
    if not 0 <= work < float("inf"):
        raise ValueError(f"work= gives {work} for {params}; it must be finite and not negative")
    return work


def _located(error: BaseException, file: Path, root: Path) -> dict[str, Any]:
    """The error at the deepest line that is the user's."""
    place, line, message = str(file), getattr(error, "lineno", None) or 1, str(error)
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename).is_relative_to(root):
            place, line = frame.filename, frame.lineno or 1
    if isinstance(error, SyntaxError):
        message = error.msg
        if error.filename and Path(error.filename).is_relative_to(root):
            place, line = error.filename, error.lineno or 1
    if place != str(file):
        message += f" (imported by {file.name})"
    return {"file": place, "line": line, "message": f"{type(error).__name__}: {message}"}


def _unlisted(file: Path, what: str) -> Listing:
    message = f"listing its workloads {what}; keep work out of the file's top level"
    return {"workloads": [], "problems": [{"file": str(file), "line": 1, "message": message}]}


if __name__ == "__main__":
    isolation.answer(list_file, _unlisted)
