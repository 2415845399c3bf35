"""Use an interpreter that already has torch as a build. It is never written to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from torchtrend.errors import TorchtrendError, closest
from torchtrend.model.builds import Build
from torchtrend.settings import Settings
from torchtrend.worker.environments.inspection import inspect
from torchtrend.worker.environments.layout import Layout
from torchtrend.worker.environments.model import Environment, Progress
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.processes import child_variables


def interpreter_of(build: Build, settings: Settings) -> Path:
    if build.interpreter:
        path = Path(build.interpreter)
    elif build.alias in settings.builds:
        path = settings.builds[build.alias]
    else:
        raise TorchtrendError(
            f"This worker has no build named {build.alias!r}. Add it to its TORCHTREND_BUILDS."
            + closest(build.alias or "", settings.builds)
        )
    return path / "bin" / "python" if path.is_dir() else path


def open_existing(
    python: Path, packages: Sequence[Requirement], settings: Settings, progress: Progress
) -> Environment:
    """Inspect the interpreter. This is not cached, because a local torch may be rebuilt."""
    variables = {"PYTHONPYCACHEPREFIX": str(Layout(settings.envs).bytecode)}
    inspection = inspect(python, child_variables(settings) | variables, progress)
    lock = "".join(f"{name}=={version}\n" for name, version in sorted(inspection.packages.items()))
    environment = Environment(python, lock, inspection.facts, variables)
    if missing := missing_packages(environment, packages):
        raise TorchtrendError(
            f"{python} lacks {', '.join(missing)}, which the workload needs. "
            "An existing interpreter is never written to: install that there yourself."
        )
    return environment


def missing_packages(environment: Environment, packages: Sequence[Requirement]) -> list[str]:
    python, installed = environment.facts.python, pins(environment.lock)
    return [str(package) for package in packages if not _is_met(package, python, installed)]


def _is_met(package: Requirement, python: str, installed: Mapping[str, str]) -> bool:
    markers = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    if package.marker and not package.marker.evaluate(markers):
        return True
    version = installed.get(package.name)
    return version is not None and package.specifier.contains(version, prereleases=True)
