"""The environment in which a project runs today, and the packages that are installed in one."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.projects.direct import Direct, from_table
from torchtrend.projects.homes import ENVIRONMENT_FOLDERS, packages_home
from torchtrend.projects.requirement_files import named_requirement
from torchtrend.projects.sources import workspace_folders

ACTIVE_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
START_SECONDS = 120.0  # Python may start slowly from a network file system
_DESCRIBE = """\
import json, platform, site, sys
known = [*site.getsitepackages(), site.getusersitepackages()]
folders = [folder for folder in sys.path if folder in known]
base = getattr(sys, "_base_executable", sys.executable)
print("\\n" + json.dumps([base, platform.python_version(), folders]))
"""


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    info: Path  # its .dist-info or .egg-info
    distribution: Distribution

    @property
    def site(self) -> Path:
        return self.info.parent

    @cached_property
    def files(self) -> list[PurePosixPath]:
        """Its files in `site`. Where it has no list of them, its top modules stand for them."""
        record = self.distribution.read_text("RECORD") or ""
        names = [line.rsplit(",", 2)[0].strip('"') for line in record.splitlines() if line]
        modules = (self.distribution.read_text("top_level.txt") or "").split()
        names = names or [*modules, *(f"{module}.py" for module in modules)]
        return [PurePosixPath(name) for name in [*names, self.info.name] if name[0] not in "./"]

    @property
    def contents(self) -> str:
        """A hash of its files, by the list that its installer wrote."""
        record = self.distribution.read_text("RECORD") or ""
        lines = sorted(re.findall(r"^(?!\.|.*-info/).+", record, re.MULTILINE))  # without scripts
        return hashlib.sha256(f"{self.name} {self.version} {lines}".encode()).hexdigest()

    @cached_property
    def requirements(self) -> list[Requirement]:
        requirements = []
        for text in self.distribution.requires or []:
            with suppress(InvalidRequirement):  # an old pip has let it in
                requirements.append(named_requirement(text))
        return requirements

    @property
    def is_from_conda(self) -> bool:
        return (self.distribution.read_text("INSTALLER") or "").startswith("conda")

    @cached_property
    def direct(self) -> Direct | None:
        """Where it was installed from, if that was no index and is still there."""
        text = self.distribution.read_text("direct_url.json")
        if not text or self.is_from_conda:  # conda's names the folder in which it was built
            return None
        table = json.loads(text)
        table |= table.get("dir_info", {}) | (vcs := table.get("vcs_info", {}))
        if vcs.get("vcs", "git") != "git":
            return None
        direct = from_table(table | {"type": vcs.get("vcs")}, self.site)
        is_gone = direct and direct.kind == "path" and not Path(direct.address).exists()
        return None if is_gone else direct


@dataclass(frozen=True)
class Installed:
    """An environment of the user's. It is only ever read."""

    python: Path
    base_python: Path  # the interpreter that it was made from
    python_version: str
    sites: tuple[Path, ...]  # its folders of packages, in the order of imports

    @cached_property
    def packages(self) -> dict[str, Package]:
        return packages_in(self.sites)

    def shown_from(self, project: Path) -> str:
        """Return its folder as the owner of that project would type it."""
        prefix = self.python.parents[1]
        return str(prefix.relative_to(project) if project in prefix.parents else prefix)


def packages_in(sites: Iterable[Path]) -> dict[str, Package]:
    """Return the packages by name. Of two copies, the one that Python imports counts."""
    packages: dict[str, Package] = {}
    for info in (info for site in sites for info in sorted(site.glob("*.*-info"))):
        fields = (distribution := PathDistribution(info)).metadata
        if fields and "Name" in fields and "Version" in fields:
            name = canonicalize_name(fields["Name"])
            packages.setdefault(name, Package(name, fields["Version"], info, distribution))
    return packages


def find_installed(project: Path, *, active: bool, on_path: bool = False) -> Installed | None:
    """Return the first environment that has torch: the active one, the project's, or PATH's."""
    for python in _pythons(project, active, on_path):
        with suppress(UsageError):  # one that no longer starts is not where the program runs
            if "torch" in (installed := read_installed(python)).packages:
                return installed
    return None


def is_environment(path: Path) -> bool:
    """True of a folder or an interpreter, and false of a file that lists packages."""
    return path.is_dir() or (path.name.startswith("python") and not path.name.endswith(".txt"))


def chosen_installed(path: Path) -> Installed:
    """Return the environment of a folder or an interpreter that the user has named."""
    installed = read_installed(path / "bin" / "python" if path.is_dir() else path)
    if "torch" not in installed.packages:
        raise UsageError(f"{path} has no torch. Name the environment that your program runs in.")
    return installed


def read_installed(python: Path) -> Installed:
    command: Sequence[str | Path] = [python, "-B", "-E", "-c", _DESCRIBE]
    try:
        process = subprocess.run(
            command, capture_output=True, check=True, cwd="/", timeout=START_SECONDS
        )
        base, version, folders = json.loads(process.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        raise UsageError(
            f"{python} is no Python that starts. Name a virtual or conda environment's folder."
        ) from None
    sites = dict.fromkeys(Path(folder).resolve() for folder in folders)
    return Installed(python, Path(base).resolve(), version, tuple(sites))


def _pythons(project: Path, active: bool, on_path: bool) -> Iterator[Path]:
    prefixes = [os.environ.get(name) for name in ACTIVE_VARIABLES if active]
    folders, homes = [*map(Path, filter(None, prefixes))], [packages_home(project)]
    with suppress(UsageError):  # the members of a uv workspace share the environment of its root
        homes = workspace_folders(homes[0])
    folders += [home / name for home in homes for name in ENVIRONMENT_FOLDERS]
    yield from filter(Path.exists, (folder.absolute() / "bin" / "python" for folder in folders))
    if on_path and (python := shutil.which("python") or shutil.which("python3")):
        yield Path(python).absolute()
