"""Choose each build's Python: the same for all where possible, so that only torch differs."""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchtrend.errors import TorchtrendError
from torchtrend.projects.installed import Installed
from torchtrend.releases.index import Release
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.installer import UvError, run_uv


@dataclass(frozen=True)
class Python:
    path: Path
    version: str

    @property
    def minor(self) -> str:
        return minor_of(self.version)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def markers_of(version: str) -> dict[str, str]:
    """Return what the markers of requirements see of a Python on this host."""
    return {"python_full_version": version, "python_version": minor_of(version)}


def allows(versions: str, minor: str) -> bool:
    """True if some release of that Python meets a project's `requires-python`."""
    try:
        return any(f"{minor}.{patch}" in SpecifierSet(versions) for patch in range(30))
    except InvalidSpecifier:
        return False


def python_of(installed: Installed, release: Release) -> Python:
    """Return the Python of an installed environment, for which its packages were compiled."""
    python = Python(installed.base_python, installed.python_version)
    if python.minor not in release.pythons:
        raise TorchtrendError(
            f"torch {release.version} has no wheel for Python {python.minor}, which the installed "
            f"environment has. It has wheels for {', '.join(release.pythons)}."
        )
    return python


class Pythons:
    """Finds interpreters, and looks for each at most once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_request: dict[str, Python | None] = {}
        self._download_tried: set[str] = set()
        if sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
            host = Python(Path(sys.executable).resolve(), platform.python_version())
            self._by_request[host.minor] = host

    def choose(
        self, release: Release, among: Sequence[Release], asked: Sequence[str] = ()
    ) -> Python:
        """Return the Python for `release`, in a run that has the releases `among`.

        Of the versions that the project has `asked` for, the first is met that can be.
        """
        supported = f"torch {release.version} has wheels for Python {', '.join(release.pythons)}"
        if request := self._store.settings.python:
            python = self._obtain([os.path.expanduser(request)])  # noqa: PTH111
            if python is None:
                raise TorchtrendError(
                    f"TORCHTREND_PYTHON is {request}, but there is no such Python. "
                    "Install it, or unset the variable."
                )
            if python.minor not in release.pythons:
                raise TorchtrendError(
                    f"{supported}, but TORCHTREND_PYTHON is {python.version}. Change or unset it."
                )
            return python

        # The order is fixed, so that different runs choose alike and share environments.
        minors = sorted(release.pythons, key=lambda v: abs(int(v[2:]) - sys.version_info.minor))
        served = {minor: sum(minor in other.pythons for other in among) for minor in minors}
        for count in sorted(set(served.values()), reverse=True):
            shared = [minor for minor in minors if served[minor] == count]
            for versions in [*asked, ""]:
                allowed = [minor for minor in shared if allows(versions, minor)]
                if allowed and (python := self._obtain(allowed)):
                    return python
        raise TorchtrendError(
            f"{supported}, and none of those is installed or could be downloaded. "
            "Install one, or give its path in TORCHTREND_PYTHON."
        )

    def _obtain(self, requests: Sequence[str]) -> Python | None:
        """Return the first of the requested Pythons that is installed, or download the first."""
        for request in requests:
            if request not in self._by_request:
                self._by_request[request] = self._find(request)
            if python := self._by_request[request]:
                return python
        request = requests[0]
        if request not in self._download_tried and re.fullmatch(r"3[\d.]+", request):
            self._download_tried.add(request)
            self._by_request[request] = self._download(request)
        return self._by_request[request]

    def _find(self, request: str) -> Python | None:
        request = str(Path(request).absolute()) if "/" in request else request
        find = ["python", "find", "--system", "--no-project", "--no-python-downloads"]
        try:
            path = self._uv([*find, "--", request], f"looking for Python {request}")
            version = self._uv([*find, "--show-version", path], f"looking for Python {request}")
        except UvError:
            return None
        return Python(Path(path).resolve(), version)

    def _download(self, request: str) -> Python | None:
        if os.environ.get("UV_PYTHON_DOWNLOADS", "").lower() in ("never", "manual", "false", "0"):
            return None
        with suppress(UvError):
            self._uv(["python", "install", "--no-bin", request], f"downloading Python {request}")
            return self._find(request)
        return None

    def _uv(self, arguments: Sequence[str], status: str) -> str:
        # pyenv's shims fail for inactive versions, so the versions themselves take their place.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        folders = [folder for folder in os.get_exec_path() if Path(folder) != pyenv / "shims"]
        path = os.pathsep.join([*folders, *map(str, sorted(pyenv.glob("versions/3*/bin")))])
        return run_uv(self._store, arguments, status, variables={"PATH": path}).strip()
