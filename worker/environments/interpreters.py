"""Inspect an interpreter that has torch, and use an existing one without writing to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from packaging.requirements import Requirement
from pydantic import TypeAdapter

from torchtrend.errors import TorchtrendError, suggest_closest
from torchtrend.model.builds import Build, BuildFacts
from torchtrend.settings import Settings
from torchtrend.worker import awake
from torchtrend.worker.environments.commands import run_command
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.pythons import markers_of
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.processes import child_variables

IMPORT_TIMEOUT_SECONDS = 300.0  # a first import from a network file system can take minutes


@dataclass(frozen=True)
class Environment:
    python: Path
    lock: str  # in requirements format
    facts: BuildFacts
    variables: dict[str, str] = field(default_factory=dict)  # for every process run in it
    package_folders: tuple[str, ...] = ()  # torch's, which lies elsewhere if it is built in place
    # What a build adds to a source tree: each file's place, from the project's top, and its copy.
    generated: tuple[tuple[str, str], ...] = ()
    packages_from: str | None = None  # the project's environment or files


@dataclass(frozen=True)
class Inspection:
    facts: BuildFacts
    torch_file: Path
    packages: dict[str, str]


def inspect(store: Store, python: Path, variables: Mapping[str, str] = {}) -> Inspection:
    variables = {**child_variables(store.settings), **variables}
    deadline = awake.monotonic() + IMPORT_TIMEOUT_SECONDS

    def tick(_: str) -> None:
        store.progress("importing torch")
        if awake.monotonic() > deadline:
            raise TorchtrendError(
                f"{python} did not import torch within {IMPORT_TIMEOUT_SECONDS:g} s. "
                "Try the import by hand."
            )

    # A copy, so that the probe's other modules are not on the path and cannot shadow anything.
    script = resources.files("torchtrend.worker.probe").joinpath("facts.py").read_text()
    try:
        result = run_command([python, "facts.py"], variables, tick, {"facts.py": script})
    except OSError as error:
        raise TorchtrendError(f"{python} cannot be run: {error.strerror}.") from None
    reports = [line for line in result.stdout.splitlines() if line.startswith('{"facts":')]
    if result.returncode != 0 or not reports:
        last_lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        raise TorchtrendError(
            f"{python} cannot import torch ({last_lines[-1]}). "
            "A build needs Python 3.8 or later with a working torch; "
            "if it relies on LD_LIBRARY_PATH, name that in TORCHTREND_PASS_ENV."
        )
    return TypeAdapter(Inspection).validate_json(reports[-1])


def interpreter_of(build: Build, settings: Settings) -> Path:
    if build.interpreter:
        path = Path(build.interpreter)
    elif build.alias in settings.builds:
        path = settings.builds[build.alias]
    else:
        raise TorchtrendError(
            f"This worker has no build named {build.alias!r}. Add it to its TORCHTREND_BUILDS."
            + suggest_closest(build.alias or "", settings.builds)
        )
    return path / "bin" / "python" if path.is_dir() else path


def open_existing(store: Store, python: Path, packages: Sequence[Requirement]) -> Environment:
    """Inspect the interpreter. This is not cached, because a local torch may be rebuilt."""
    variables = {"PYTHONPYCACHEPREFIX": str(store.bytecode)}
    inspection = inspect(store, python, variables)
    lock = "".join(f"{name}=={version}\n" for name, version in sorted(inspection.packages.items()))
    torch_folder = inspection.torch_file.parent
    folders = (str(torch_folder),) if torch_folder.name == "torch" else ()
    environment = Environment(python, lock, inspection.facts, variables, folders)
    if missing := missing_packages(environment, packages):
        raise TorchtrendError(
            f"{python} lacks {', '.join(missing)}, which the workload needs. "
            "An existing interpreter is never written to: install that there yourself."
        )
    return environment


def missing_packages(environment: Environment, packages: Sequence[Requirement]) -> list[str]:
    installed, markers = pins(environment.lock), markers_of(environment.facts.python)

    def is_met(package: Requirement) -> bool:
        if package.marker and not package.marker.evaluate(markers):
            return True
        version = installed.get(package.name)
        return version is not None and package.specifier.contains(version, prereleases=True)

    return [str(package) for package in packages if not is_met(package)]
