"""What an environment is to hold, and the look-up of its torch release on the index."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec, channel_of, parse_spec
from torchtrend.projects.dependencies import Dependencies
from torchtrend.projects.torch_packages import ranges_that_suit
from torchtrend.releases.index import Release, suggest_versions
from torchtrend.releases.index_config import Index, default_index, torch_index
from torchtrend.releases.variants import on_channel
from torchtrend.settings import Settings
from torchtrend.worker.environments.disk import Store, digest, read_record, write_record
from torchtrend.worker.environments.pythons import Python
from torchtrend.worker.environments.requirements import origins, pins
from torchtrend.worker.environments.routes import Routes


@dataclass(frozen=True, eq=False)
class Target:
    """A torch release to install, with the Python to install it for and the indexes to use."""

    release: Release
    python: Python
    indexes: tuple[Index, ...]
    packages: Sequence[Requirement] = ()
    project: Dependencies = field(default_factory=Dependencies)
    routes: Routes | None = None  # None unless the project has indexes of its own
    ranges: tuple[str, ...] = ()  # those of the project's preferred ranges that are kept
    # The packages that were found to be tied to torch, each with the releases that may suit.
    tied: Mapping[str, str] = field(default_factory=dict)
    unsuited: frozenset[str] = frozenset()  # those of them that have no release left to try
    moved_pins: Mapping[str, str] = field(default_factory=dict)  # that lack a wheel for its Python

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def key(self) -> str:
        """A hash of torch, Python and indexes. It has no login, since a password may change."""
        return digest(self.version, self.python.path, self.python.version, *self.indexes)

    @property
    def preferred(self) -> list[str]:
        """The versions that a lock keeps where it can."""
        if installed := self.project.installed:
            present = (installed.packages.get(package.name) for package in self.packages)
            return [f"{package.name}=={package.version}" for package in present if package]
        return [self.moved_pins.get(pin, pin) for pin in self.project.pins]

    @property
    def constraints(self) -> list[str]:
        tied = (name + versions for name, versions in sorted(self.tied.items()))
        return [*self.ranges, *tied, *ranges_that_suit(Version(self.version))]

    @property
    def request(self) -> list[object]:
        """All that its lock follows from."""
        if not (self.packages or self.ranges or self.tied):
            return [self.key, *self.preferred]
        project, routes = self.project, self.routes and self.routes.key
        limits = self.constraints, project.overrides, project.excluded, sorted(self.unsuited)
        return [self.key, *self.packages, *self.preferred, *limits, routes]

    def environment_name(self, lock: str) -> str:
        """Return the folder's name, which depends on each package's version and index."""
        contents = digest(self.key, sorted(pins(lock).items()), *sorted(origins(lock).items()))
        return f"{self.version}-py{self.python.minor}-{contents}"


def indexes_of(version: str, settings: Settings) -> tuple[Index, ...]:
    """Return the index that holds this torch, and then the default index if that is another."""
    parsed = Version(version)
    index = torch_index(settings, variant=parsed.local, channel=channel_of(parsed))
    return tuple(dict.fromkeys([index, default_index(settings)]))


def find_release(store: Store, version: str) -> Release:
    # A version arrives through the database, so it is checked again before the installer sees it.
    spec = parse_spec(version)
    if not isinstance(spec, IndexSpec) or not spec.exact or str(spec) != version:
        raise TorchtrendError(f"{version!r} is not an exact torch version, such as 2.8.0.")

    index = indexes_of(version, store.settings)[0]
    path = store.record_file("release", version, index, platform.machine())
    if saved := read_record(path, Release):
        return saved

    releases = on_channel(spec, store.settings, keep_variants=bool(spec.variant))
    release = next((r for r in releases if Version(r.version) == Version(version)), None)
    if release is None or not release.pythons:
        host = f"{platform.system()} {platform.machine()} and Python 3.8 or later"
        problem = "does not exist" if release is None else f"has no wheel for {host}"
        raise TorchtrendError(
            f"torch {version} {problem} on {index}.{suggest_versions(Version(version), releases)}"
        )
    write_record(path, release)
    return release
