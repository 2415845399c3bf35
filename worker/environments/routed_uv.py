"""Resolve and install with uv, taking each package from the index that its route names.

uv ties a package to an index only in a pyproject.toml, and only if that lists the package itself.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from torchtrend.releases.index_config import Index
from torchtrend.settings import Settings
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.requirements import ORIGIN_LINE, origins, pins
from torchtrend.worker.environments.routes import Origin, Routes

# A constraint to a wheel in this folder, which cannot exist, stops uv when it needs that package.
TRIPWIRE = "/dev/null/torchtrend"


def compile_lock(
    command: Sequence[str],
    wanted: Sequence[str],
    routes: Routes,
    settings: Settings,
    tick: Callable[[str], None],
    files: Mapping[str, str],
) -> str:
    """Return a lock that labels each package with its origin, unless that is the default."""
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
        lock = _run_uv_with_routes(
            arguments, wanted, routes, settings, tick, {**files, "tripwires": tripwires}
        )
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
                f"{needed} is needed, but the project does not take it from one index. Create the "
                "environments yourself, and give the paths of their interpreters as the builds."
            ) from None
        return compile_lock(command, [*wanted, needed], routes, settings, tick, files)

    def label_origin(line: re.Match[str]) -> str:
        origin = origin_at(line[1], routes.origins)
        return "" if origin == routes.default else f"    # from {origin.label}\n"

    return ORIGIN_LINE.sub(label_origin, lock)


def sync(
    command: Sequence[str | Path],
    lock: str,
    routes: Routes,
    torch_index: Index,
    settings: Settings,
    tick: Callable[[str], None],
) -> None:
    """Install each package of `lock` from the origin that it was resolved on."""
    by_label = {origin.label: origin for origin in [*routes.origins, Origin(torch_index)]}
    assigned = dict.fromkeys(pins(lock), routes.default)
    assigned |= {name: by_label[label] for name, label in origins(lock).items()}
    locked = Routes(routes.default, routes.searched, assigned)
    _run_uv_with_routes(command, list(assigned), locked, settings, tick, {"lock": lock})


def origin_at(address: str, known: Collection[Origin]) -> Origin:
    """Return the known origin that uv means by the address."""
    for origin in known:
        if origin.address.rstrip("/") == address.rstrip("/"):
            return origin
    raise UvError("uv took a package from an index that it was not given. Please report this.")


def _tripwire(name: str) -> str:
    return f"{TRIPWIRE}/{name.replace('-', '_')}-0-py3-none-any.whl"


def _run_uv_with_routes(
    command: Sequence[str | Path],
    wanted: Sequence[str],
    routes: Routes,
    settings: Settings,
    tick: Callable[[str], None],
    files: Mapping[str, str],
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
    return run_uv(
        [*command, "pyproject.toml", "--config-file", "uv.toml", "--index-strategy", "first-index"],
        settings,
        tick=tick,
        files={**files, **generated},
        extra_variables=logins,
        other_indexes=[origin.index for origin in names],
    )


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
