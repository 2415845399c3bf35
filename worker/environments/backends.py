"""Have a source tree's build backend describe it or build it, in the sandbox."""

import re
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement
from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
)

from torchtrend.errors import TorchtrendError
from torchtrend.projects.direct import Direct
from torchtrend.projects.metadata import Metadata, built_metadata, declaring_file, static_metadata
from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.requirement_files import named_requirement
from torchtrend.projects.sources import Sources
from torchtrend.projects.text_files import read_toml
from torchtrend.projects.torch_packages import comes_with_torch
from torchtrend.releases.index_config import default_index
from torchtrend.scratch import Scratch
from torchtrend.worker.environments import routed_uv
from torchtrend.worker.environments.commands import run_confined
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.fetching import fetch
from torchtrend.worker.environments.installer import UvError
from torchtrend.worker.environments.routes import routes_for

Hook = Literal["prepare_metadata_for_build_wheel", "build_wheel", "build_editable"]

# For a tree that names no backend. Many of them import `pkg_resources`, which later ones lack.
LEGACY = {"requires": ["setuptools<80"], "build-backend": "setuptools.build_meta:__legacy__"}
# Objects that were compiled against the user's torch must not be found again.
SETUPTOOLS_FOLDERS = "[build]\nbuild_base = {0}/build\n[egg_info]\negg_base = {0}\n"
_IMPORTS_TORCH = re.compile(rb"^\s*(import|from) torch\b", re.MULTILINE)

warnings.simplefilter("ignore", BuildBackendWarning)  # they are for whoever publishes a package


class BackendError(TorchtrendError):
    """A build backend failed."""


@dataclass(frozen=True)
class Backends:
    """Runs backends with the variables and the network that the project's program has."""

    store: Store
    variables: Mapping[str, str]
    network: bool
    python_with_torch: Callable[[], Path | None]  # for a setup.py that imports torch
    sources: Sources = Sources()  # noqa: RUF009

    def metadata(self, direct: Direct, sources: Sources) -> Metadata:
        """Return what a package says of itself. Its backend runs only if no file tells that."""
        location = fetch(self.store, direct)
        if location.is_file():
            return _wheel_metadata(location)
        if metadata := static_metadata(location):
            if not metadata.file:
                raise TorchtrendError(f"{direct} is no package: it has no {PYPROJECT} or setup.py.")
            return replace(metadata, tree=location)
        backends, file = replace(self, sources=sources), declaring_file(location)
        reason = "It imports torch, and no build can be installed."
        for python in self._pythons(location / file):
            with Scratch() as scratch:
                try:
                    hook: Hook = "prepare_metadata_for_build_wheel"
                    info = backends.call(hook, location, python, scratch.folder)
                    return replace(built_metadata(PathDistribution(info), file), tree=location)
                except BackendError as error:
                    reason = str(error)
        raise BackendError(f"{location / file} cannot be read. {reason}")

    def call(self, hook: Hook, tree: Path, python: Path, into: Path) -> Path:
        """Call a hook, and return what it has made in that folder."""
        system = LEGACY | read_toml(tree / PYPROJECT).get("build-system", {})
        caller = self._caller(tree, system, system["requires"], python, into)
        try:
            try:
                return into / str(getattr(caller, hook)(str(into)))
            except BackendError:
                # Asking this first would run every setup.py twice.
                kind = "editable" if hook == "build_editable" else "wheel"
                if not (more := getattr(caller, f"get_requires_for_build_{kind}")()):
                    raise
                caller = self._caller(tree, system, [*system["requires"], *more], python, into)
                return into / str(getattr(caller, hook)(str(into)))
        except HookMissing:
            return self.call("build_wheel", tree, python, into)
        except BackendUnavailable:
            raise BackendError(f"Its backend {system['build-backend']} is not there.") from None

    def _pythons(self, file: Path) -> Iterator[Path]:
        if not _IMPORTS_TORCH.search(file.read_bytes()):
            yield Path(sys.executable).resolve()
        if python := self.python_with_torch():
            yield python

    def _caller(
        self,
        tree: Path,
        system: Mapping[str, Sequence[str]],
        requires: Sequence[str],
        python: Path,
        into: Path,
    ) -> BuildBackendHookCaller:
        tools = self._install_tools(requires, python)

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            with Scratch() as scratch:
                config = scratch.folder / "setup.cfg"
                config.write_text(SETUPTOOLS_FOLDERS.format(scratch.folder))
                variables = {**self.variables, **(extra_environ or {}), "PYTHONPATH": str(tools)}
                variables["DIST_EXTRA_CONFIG"] = str(config)
                if not any((folder / ".git").exists() for folder in (tree, *tree.parents)):
                    variables.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0")
                status, output = run_confined(
                    self.store,
                    cmd,
                    f"building {tree.name}",
                    variables,
                    path=[tools / "bin", python.parent],
                    directory=tree,
                    writable=[Path(cmd[-1]), into, scratch.folder],  # the first has the answer
                    network=self.network,
                )
            if status:
                raise BackendError(_reason_in(output))

        backend, path = str(system["build-backend"]), system.get("backend-path")
        return BuildBackendHookCaller(str(tree), backend, path, run, str(python))

    def _install_tools(self, requires: Sequence[str], python: Path) -> Path:
        """Return a folder with what a backend needs. The torch is that of the interpreter."""
        try:
            requirements = list(map(named_requirement, requires))
        except (InvalidRequirement, TypeError):
            raise BackendError("Its `build-system.requires` is no list of packages.") from None
        wanted = sorted(str(r) for r in requirements if not comes_with_torch(r.name))
        store, status = self.store, "installing build tools"
        routes, indexes = routes_for(self.sources, store.settings), [default_index(store.settings)]
        options = ["--python", str(python), "--only-binary", ":all:"]

        def install(folder: Path) -> None:
            command = ["pip", "compile", *options, "--excludes", "excluded", "--no-header"]
            files = {"excluded": "torch"}
            lock = routed_uv.compile_lock(store, command, status, files, wanted, routes, indexes)
            command = ["pip", "sync", *options, "--target", str(folder), "lock"]
            routed_uv.sync(store, command, status, lock, routes, indexes)
            for script in filter(Path.is_file, folder.glob("bin/*")):  # `python` may be a job's
                content = script.read_bytes()
                if content.startswith(b"#!") and bytes(python) in content:
                    script.write_bytes(b"#!/usr/bin/env python\n" + content)

        key = [python.resolve(), *wanted, *indexes, routes and routes.key]
        try:
            return store.built("tools", key, install)
        except UvError as error:
            raise BackendError(f"Its build tools cannot be installed: {error}") from None


def _wheel_metadata(wheel: Path) -> Metadata:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(wheel) as archive:
        for entry in zipfile.Path(archive).iterdir():
            if entry.name.endswith(".dist-info"):
                return built_metadata(PathDistribution(entry))
    raise TorchtrendError(f"{wheel.name} is no wheel.")


def _reason_in(output: str) -> str:
    """Return the compiler's first error, or else the last line that says something."""
    errors = re.findall(r"^.*:\d+: (?:fatal )?error: .*|^error in .*", output, re.MULTILINE)
    lines = re.findall(r"^.*\w.*", output, re.MULTILINE)
    return str([*errors, *lines[-1:], "It printed nothing."][0].strip()[:400])
