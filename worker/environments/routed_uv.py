"""Resolve and install with uv, taking each package from the index that its route names.

uv ties a package to an index only in a pyproject.toml, and only if that lists the package itself.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from torchtrend.releases.index_config import Index
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.installer import Status, UvError, index_variables, run_uv
from torchtrend.worker.environments.requirements import ORIGIN_LINE, origins, pins
from torchtrend.worker.environments.routes import Origin, Routes


def compile_lock(
    store: Store,
    command: Sequence[str],
    status: Status,
    files: Mapping[str, str],
    wanted: Sequence[str],
    routes: Routes | None,
    indexes: Sequence[Index],
) -> str:
    """Return a lock that labels each package with its origin, unless that is the default.

    Without routes, all packages come from the `indexes`.
    """
    if routes is None:
        inputs, variables = {**files, "wanted": "\n".join(wanted)}, index_variables(indexes)
        return run_uv(store, [*command, "wanted"], status, inputs, variables, indexes)
    wanted = list(dict.fromkeys([*wanted, *routes.implied]))
    listed = {Requirement(text).name for text in wanted}
    # uv looks for an unlisted package on the searched indexes, whichever one is assigned to it.
    searched = set(routes.searched) - {routes.default}
    guarded = [
        name
        for name, origin in routes.assigned.items()
        if origin is None or not (name in listed or origin in searched)
    ]
    tripwires = "\n".join(f"{name} @ file://{_tripwire(name)}" for name in guarded)
    arguments = [*command, "--constraints", "tripwires", "--emit-index-annotation"]
    try:
        lock = _run(store, arguments, status, {**files, "tripwires": tripwires}, wanted, routes)
    except UvError as error:
        needed = next((name for name in guarded if _tripwire(name) in str(error)), None)
        if needed is None:
            if "not found in the package registry" in str(error):
                raise UvError(
                    f"{error} If the project's index needs a login, put it in ~/.netrc, "
                    "or set UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD."
                ) from None
            raise
        if routes.assigned[needed] is None:
            raise UvError(
                f"{needed} is needed, but the project does not take it from one index. Install "
                "the project in an environment, and name that with --packages-from."
            ) from None
        return compile_lock(store, command, status, files, [*wanted, needed], routes, indexes)

    def label_origin(line: re.Match[str]) -> str:
        origin = origin_at(line[1], routes.origins)
        return "" if origin == routes.default else f"    # from {origin.label}\n"

    return ORIGIN_LINE.sub(label_origin, lock)


def sync(
    store: Store,
    command: Sequence[str],
    status: Status,
    lock: str,
    routes: Routes | None,
    indexes: Sequence[Index],
) -> None:
    """Install each package of `lock` from the origin that it was resolved on."""
    if routes is None:
        run_uv(store, command, status, {"lock": lock}, index_variables(indexes), indexes)
        return
    by_label = {origin.label: origin for origin in [*routes.origins, Origin(indexes[0])]}
    assigned = dict.fromkeys(pins(lock), routes.default)
    assigned |= {name: by_label[label] for name, label in origins(lock).items()}
    locked = Routes(routes.default, routes.searched, assigned)
    _run(store, command, status, {"lock": lock}, list(assigned), locked)


def origin_at(address: str, known: Collection[Origin]) -> Origin:
    """Return the known origin that uv means by the address."""
    for origin in known:
        if origin.is_at(address):
            return origin
    raise UvError("uv took a package from an index that it was not given. Please report this.")


def _tripwire(name: str) -> str:
    """Return a wheel that cannot exist. A constraint to it stops uv if it needs the package."""
    return f"/dev/null/torchtrend/{name.replace('-', '_')}-0-py3-none-any.whl"


def _run(
    store: Store,
    command: Sequence[str],
    status: Status,
    files: Mapping[str, str],
    wanted: Sequence[str],
    routes: Routes,
) -> str:
    names = {origin: f"index{number}" for number, origin in enumerate(routes.origins)}
    indexes = [
        {
            "name": name,
            "url": origin.address,
            "format": "flat" if origin.flat else "simple",
            "explicit": origin not in routes.searched,
            "default": origin == routes.default,
            "authenticate": "always" if origin.needs_login else "auto",
        }
        for origin, name in names.items()
    ]
    sources = {
        package: {"index": names[origin]} for package, origin in routes.assigned.items() if origin
    }
    project = {"name": "torchtrend-environment", "version": "0", "dependencies": list(wanted)}
    uv_table = {"index": indexes, "sources": sources}
    generated = {
        "uv.toml": f"index = {_toml(indexes)}",
        "pyproject.toml": f"project = {_toml(project)}\ntool.uv = {_toml(uv_table)}",
    }
    logins = {
        f"UV_INDEX_{name.upper()}_{part}": value
        for origin, name in names.items()
        if origin.index.login
        for part, value in zip(("USERNAME", "PASSWORD"), origin.index.login, strict=True)
    }
    options = ["pyproject.toml", "--config-file", "uv.toml", "--index-strategy", "first-index"]
    used = [origin.index for origin in names]
    return run_uv(store, [*command, *options], status, {**files, **generated}, logins, used)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
