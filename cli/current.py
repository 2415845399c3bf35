"""The environment in which the project runs today: `--packages-from`, and the build `current`."""

import os
from pathlib import Path

from packaging.version import Version

from torchtrend.cli.flags import Request
from torchtrend.errors import UsageError
from torchtrend.model.build_specs import CURRENT, split_label, split_list
from torchtrend.model.builds import Build
from torchtrend.projects.installed import (
    Installed,
    chosen_installed,
    find_installed,
    is_environment,
)
from torchtrend.projects.locks import ALWAYS_READ
from torchtrend.projects.project import Project
from torchtrend.settings import load_settings

NO_CURRENT = (
    f"There is no build {CURRENT}: neither the active environment, nor .venv in {{}}, nor `python` "
    "has torch. Activate the environment in which your program runs, or name it with "
    "--packages-from. Or write its version, such as 2.8.0."
)


def choose_environment(
    request: Request, project: Project | None, *, bisects: bool
) -> tuple[str | None, Build | None]:
    """Return the `packages_from` of the project's cases, and the build `current` if it is typed."""
    texts = [split_label(text)[1] for text in split_list(request.builds)]
    asks_current = CURRENT in map(str.lower, texts) and CURRENT not in load_settings().builds
    named = _named(request)
    installed = None
    if named and is_environment(named):
        installed = chosen_installed(named)
    elif asks_current or (project and not named and not project.table.lists_packages):
        installed = find_installed(request.folder, active=True, on_path=asks_current)
    if asks_current and not installed:
        raise UsageError(NO_CURRENT.format(request.folder))
    current = _as_build(installed, bisects) if installed and asks_current else None
    if named and not is_environment(named):
        return str(named), current
    return (str(installed.python) if installed else None), current


def _named(request: Request) -> Path | None:
    if not request.packages_from:
        return None
    path = Path(os.path.abspath(request.packages_from.expanduser()))  # noqa: PTH100
    if not path.exists():
        raise UsageError(f"--packages-from {request.packages_from} does not exist.")
    is_own = path.name in ALWAYS_READ and path.parent.resolve() == request.folder
    if (path.suffix == ".toml" or path.name in ALWAYS_READ) and not is_own:
        raise UsageError(
            "--packages-from takes an environment, a requirements file, an environment.yml, or "
            f"the pyproject.toml, setup.py or lock in {request.folder}."
        )
    return path


def _as_build(installed: Installed, bisects: bool) -> Build:
    if bisects:  # only a release has neighbours
        return Build(CURRENT, version=str(Version(installed.packages["torch"].version)))
    return Build(CURRENT, interpreter=str(installed.python))
