"""Resolve one build and its extra packages into a lock."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.dependencies import IN_EVERY_ENVIRONMENT, TIED_TO_TORCH
from torchtrend.releases.index import Release
from torchtrend.releases.index_config import Index
from torchtrend.settings import Settings
from torchtrend.worker.environments import routed_uv
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.layout import digest
from torchtrend.worker.environments.model import Progress
from torchtrend.worker.environments.pythons import Python
from torchtrend.worker.environments.requirements import direct_needs, origins, pins
from torchtrend.worker.environments.routes import Origin, Routes

# A torch older than the release on the left works only with the requirement on the right.
_CAPS = (
    ((1, 11), "setuptools<59.6"),  # it expects `distutils.version` to be imported already
    ((2, 3), "numpy<2"),  # it was compiled against NumPy 1
    ((2, 4), "setuptools<70"),  # it imports `pkg_resources.packaging`
)
_UPLOAD_GRACE = timedelta(days=7)  # companions such as Triton may be uploaded after torch


@dataclass(frozen=True)
class Target:
    """A torch release to install, with the Python to install it for and the indexes to use."""

    release: Release
    python: Python
    indexes: tuple[Index, ...]

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def key(self) -> str:
        """A hash of the target without any login, so that a new password keeps environments."""
        return digest(self.version, self.python.path, self.python.version, *self.indexes)

    def environment_name(self, lock: str) -> str:
        """Return the folder's name, which depends on each package's version and index."""
        contents = digest(self.key, sorted(pins(lock).items()), *sorted(origins(lock).items()))
        return f"{self.version}-py{self.python.minor}-{contents}"


def resolve_lock(
    target: Target,
    packages: Sequence[Requirement],
    constraints: Mapping[str, str],
    settings: Settings,
    progress: Progress,
    preferred: Sequence[str] = (),
    routes: Routes | None = None,
    *,
    with_addresses: bool = False,
) -> str:
    """Return a requirements file with hashes, which keeps the `preferred` pins where it can.

    `routes` come from `routes_with_torch`. The lock names the indexes' addresses only if
    `with_addresses` is set.
    """
    version = Version(target.version)
    caps = [cap for fixed_in, cap in _CAPS if version.release < fixed_in]
    # torch declares neither NumPy nor setuptools, yet `.numpy()` and `torch.compile` need them.
    wanted = [f"torch=={version}", "numpy", "setuptools", *caps, *map(str, packages)]
    files = {
        "shared": "\n".join(f"{name}=={pinned}" for name, pinned in constraints.items()),
        "lock": "\n".join(preferred),  # uv keeps what it can of the file that it is to write
    }
    command = ["pip", "compile", "--constraints", "shared", "--generate-hashes"]
    command += ["--output-file", "lock", "--no-header", "--python", str(target.python.path)]
    if version.is_devrelease:  # otherwise uv prefers an old companion that pins no torch
        command += [f"--prerelease-package={name}=allow" for name in sorted(TIED_TO_TORCH)]
    if with_addresses:
        command.append("--emit-index-annotation")

    def tick(_: str) -> None:
        progress(f"{target.version}: resolving packages")

    def attempt(options: Sequence[str]) -> str:
        arguments = [*command, *options]
        if routes:
            return routed_uv.compile_lock(arguments, wanted, routes, settings, tick, files)
        inputs = files | {"wanted": "\n".join(wanted)}
        arguments.append("wanted")
        return run_uv(arguments, settings, tick=tick, indexes=target.indexes, files=inputs)

    *stricter, last = _attempts(target, is_old=bool(caps), has_packages=bool(packages))
    for options in stricter:
        try:
            return attempt(options)
        except UvError as error:
            if not error.is_conflict:
                raise
    return attempt(last)


def routes_with_torch(
    target: Target, routes: Routes, settings: Settings, progress: Progress
) -> Routes:
    """Return the project's routes, with torch and its dependencies on the build's own indexes."""
    indexes = [Origin(index) for index in target.indexes]
    torch_lock = resolve_lock(target, [], {}, settings, progress, with_addresses=True)
    needed = {
        name: routes.default
        if name in IN_EVERY_ENVIRONMENT
        else routed_uv.origin_at(address, indexes)
        for name, address in origins(torch_lock).items()
    }
    tied = dict.fromkeys(TIED_TO_TORCH, indexes[0])
    # uv settles packages in this order. The newest mpmath, if first, would rule out SymPy's.
    direct = direct_needs(torch_lock)["torch"]
    implied = tuple(sorted(needed, key=lambda name: name not in direct))
    return replace(routes, assigned={**tied, **needed, **routes.assigned}, implied=implied)


def _attempts(target: Target, *, is_old: bool, has_packages: bool) -> Iterator[list[str]]:
    """Yield the sets of uv's options to try, the strictest first."""
    wheels_only = ["--only-binary", ":all:"]
    # An old torch gets the packages of its time, unless the user wants today's extra packages.
    if is_old and target.release.uploaded and not has_packages:
        yield [
            *wheels_only,
            "--exclude-newer",
            f"{target.release.uploaded + _UPLOAD_GRACE}T00:00:00Z",
        ]
    yield wheels_only
    if has_packages:
        yield ["--only-binary", "torch"]
