"""Join a build's torch with what no index supplies: the user's packages, and those built here."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.direct import Direct
from torchtrend.projects.installed import Installed, Package, packages_in
from torchtrend.projects.metadata import generates_files, has_extension
from torchtrend.projects.source_files import source_files
from torchtrend.projects.torch_packages import caps_of
from torchtrend.worker.environments import moving, notes, wheels
from torchtrend.worker.environments.backends import BackendError, Backends
from torchtrend.worker.environments.installer import run_uv
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.layers import Layer, site_of, top_modules
from torchtrend.worker.environments.linkage import compiled_modules, links_torch
from torchtrend.worker.probe.variables import GENERATED_VARIABLE


@dataclass(frozen=True)
class Assembly:
    environment: Environment
    packages: Mapping[str, Package]  # all that it can import
    direct: Collection[str] = ()  # the names of those that are on no index
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Assembler:
    """Assembles the environment of one build of a project."""

    backends: Backends
    project: Dependencies
    build: str
    scratch: Path  # lasts as long as the job

    def from_files(self, stored: Environment, builds_project: bool) -> Assembly:
        """Add the packages from git, paths and URLs, and the project's extension, to a lock's."""
        site, direct, environment = site_of(stored.python), dict(self.project.direct), stored
        packages = packages_in([site])
        if built := self._install(direct.values(), stored):
            scripts = [*_script_folders(built), stored.python.parent]
            without = [packages[name] for name in built.keys() & packages.keys()]
            layer = Layer(list(built.values()), {}, [site], without, scripts)
            lock = stored.lock + _lock_of(built, "no index")
            environment = replace(stored, python=self._create(layer, stored), lock=lock)
        folder = self.project.folder
        trees = [folder] if folder and builds_project and generates_files(folder) else []
        return Assembly(self._with_generated(environment, trees), packages | built, direct)

    def with_own_torch(
        self, own: Environment, stored: Environment | None, requested: Sequence[Requirement]
    ) -> Assembly:
        """Return the user's environment as it is, with what it lacks of the requested packages."""
        offered = packages_in([site_of(stored.python)]) if stored else {}
        moved = moving.packages_to_move(self._installed, offered, (), requested)
        return self._over_installed(own, moved, {}, [stored.python.parent] if stored else [])

    def with_other_torch(
        self,
        stored: Environment,
        requested: Sequence[Requirement],
        followers: Collection[str],
        lacking: Mapping[str, str],
    ) -> Assembly:
        """Return the user's environment with a stored torch, and without the `lacking` packages."""
        installed, offered = self._installed, packages_in([site_of(stored.python)])
        caps = map(Requirement, caps_of(Version(stored.facts.version)))
        needs = [*requested, *(cap for cap in caps if cap.name in installed.packages)]
        moved = moving.packages_to_move(installed, offered, {"torch", *followers}, needs)
        scripts = [stored.python.parent]
        assembly = self._over_installed(stored, moved, lacking, scripts)
        if built := self._install(self._compiled_sources(), assembly.environment):
            scripts = [*_script_folders(built), *scripts]
            assembly = self._over_installed(stored, moved | built, lacking, scripts)
        trees = list(self._compiled_trees())
        environment = self._with_generated(assembly.environment, trees)
        assembly.notes.extend(f"For {self.build}, {tree.name} was compiled anew." for tree in trees)
        return replace(assembly, environment=environment)

    @property
    def _installed(self) -> Installed:
        assert self.project.installed
        return self.project.installed

    def _over_installed(
        self,
        torch: Environment,
        moved: Mapping[str, Package],
        lacking: Mapping[str, str],
        scripts: Sequence[Path],
    ) -> Assembly:
        installed = self._installed
        gone = {*moved, *lacking, *(moving.parts_of_torch(installed) if "torch" in moved else ())}
        without = {name: package for name, package in installed.packages.items() if name in gone}
        modules = {
            m: reason for name, reason in lacking.items() for m in top_modules(without[name])
        }
        scripts = [*scripts, installed.python.parent]
        layer = Layer([*moved.values()], modules, installed.sites, [*without.values()], scripts)
        packages = {n: p for n, p in installed.packages.items() if n not in without} | dict(moved)
        numpy = {"numpy": packages["numpy"].version} if "numpy" in packages else {}
        libraries = {name: v for name, v in torch.facts.libraries.items() if name != "numpy"}
        environment = replace(
            torch,
            python=self._create(layer, torch),
            lock=_lock_of(packages, "the installed environment"),
            facts=replace(torch.facts, libraries=libraries | numpy),
            # Outside the sandbox, Python would write its bytecode into the user's environment.
            variables={"PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode")},
        )
        direct = [name for name, package in installed.packages.items() if package.direct]
        sentences = notes.moves(self.build, installed, moved, packages, lacking.values())
        return Assembly(environment, packages, direct, sentences)

    def _create(self, layer: Layer, torch: Environment) -> Path:
        base = self.project.installed.base_python if self.project.installed else torch.python
        return layer.create(self.backends.store, self._new_folder(), base)

    def _compiled_sources(self) -> list[Direct]:
        """Return the sources of the installed packages that were compiled here against torch."""
        sources = []
        for name, package in self._installed.packages.items():
            if compiled_modules(self.backends.store, package):
                if package.direct and not package.direct.is_wheel:
                    sources.append(package.direct)
                elif self.project.folder and name == self._own_extension:
                    sources.append(Direct.at(self.project.folder))
        return sources

    @cached_property
    def _own_extension(self) -> str | None:
        """The name of the project's package, if that has an extension."""
        if (folder := self.project.folder) and has_extension(folder):
            with suppress(BackendError):
                metadata = self.backends.metadata(Direct.at(folder), self.project.sources)
                return canonicalize_name(metadata.name)
        return None

    def _compiled_trees(self) -> Iterator[Path]:
        """Yield the source trees in which an extension was compiled in place against torch."""
        directs = (package.direct for package in self._installed.packages.values())
        editable = (Path(direct.address) for direct in directs if direct and direct.editable)
        for tree in dict.fromkeys(filter(None, [self.project.folder, *editable])):
            if has_extension(tree) and any(map(links_torch, source_files(tree))):
                yield tree

    def _install(self, sources: Collection[Direct], torch: Environment) -> dict[str, Package]:
        """Build the packages with that environment's torch, and install them in a new folder."""
        if not sources:
            return {}
        files = [wheels.wheel_of(self.backends, direct, torch) for direct in sources]
        command = ["pip", "install", "--no-deps", "--no-index", "--no-cache", "--python"]
        target = self._new_folder() / "lib" / "python" / "site-packages"
        run_uv(
            self.backends.store, [*command, torch.python, "--target", target, *files], "installing"
        )
        return packages_in([target])

    def _with_generated(self, environment: Environment, trees: Sequence[Path]) -> Environment:
        """Add the extensions that trees have when they are built with the environment's torch."""
        if not trees:
            return environment
        folder, top = self._new_folder(), self.project.folder
        generated = tuple(
            (os.path.relpath(place, top) if top in place.parents else str(place), str(copy))
            for tree in trees
            for place, copy in wheels.generated_files(self.backends, tree, environment, folder)
        )
        variables = environment.variables | {GENERATED_VARIABLE: str(folder)}
        return replace(environment, variables=variables, generated=generated)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="packages-", dir=self.scratch))


def _script_folders(built: Mapping[str, Package]) -> set[Path]:
    return {package.site / "bin" for package in built.values()}


def _lock_of(packages: Mapping[str, Package], origin: str) -> str:
    pins = (f"{name}=={packages[name].version}\n" for name in sorted(packages))
    return f"# from {origin}\n{''.join(pins)}"
