"""A layer is a virtual environment that lasts for one job, and holds only links to packages.

So a build can have its torch from one environment and the rest from another, with nothing
copied, nothing asked of an index, and neither of them changed.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchtrend.projects.installed import Package
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.installer import run_uv

NAMESPACES = ("nvidia", "cuda")  # several packages share these, though some have an __init__.py
# Were it an ImportError, a program could go on without the package, and pass for the same.
LACKING_MODULE = """\
class NoWheel(BaseException):
    pass


raise NoWheel({reason!r})
"""


@dataclass(frozen=True)
class Layer:
    """What a layer holds. Where two sources have a name, the first wins."""

    packages: Sequence[Package]
    lacking: Mapping[str, str]  # by module, the reason with which its import ends the program
    sites: Sequence[Path]  # everything in them, but for the packages `without`
    without: Sequence[Package]
    script_folders: Sequence[Path]

    def create(self, store: Store, folder: Path, base_python: Path) -> Path:
        """Make the layer in a new folder, and return its interpreter."""
        run_uv(store, ["venv", "--no-project", "--python", base_python, folder], "linking packages")
        site, python = site_of(folder / "bin" / "python"), folder / "bin" / "python"
        for module, reason in self.lacking.items():
            (site / f"{module}.py").write_text(LACKING_MODULE.format(reason=reason))
        for package in self.packages:
            _link_all(_entries_of(package), package.site, site)
        left_out = {entry for package in self.without for entry in _entries_of(package)}
        for source in self.sites:
            _link_all(_entries_in(source) - left_out, source, site)
        for script in (script for source in self.script_folders for script in source.glob("*")):
            if os.access(script, os.R_OK | os.X_OK) and script.is_file():
                _add_script(script, python)
        return python


def site_of(python: Path) -> Path:
    """Return the folder of packages of one of our own environments."""
    return next(python.parents[1].glob("lib/python*/site-packages"))


def top_modules(package: Package) -> set[str]:
    names = (entry.name for entry in _entries_of(package) if entry.parent == package.site)
    return set(filter(str.isidentifier, (name.partition(".")[0] for name in names)))


def _is_shared(folder: Path, site: Path) -> bool:
    """True of a folder into which several packages may install, such as `google/cloud`."""
    if not (folder.name.isidentifier() and folder.is_dir()):
        return False
    if folder.parent == site:
        return folder.name in NAMESPACES or not (folder / "__init__.py").exists()
    return all(entry.is_dir() for entry in folder.iterdir())


def _entries_of(package: Package) -> set[Path]:
    """Return the files and folders that are the package's alone."""
    paths = {
        file.parts[:depth] for file in package.files for depth in range(1, len(file.parts) + 1)
    }
    return _entries_in(package.site, lambda entry: entry.relative_to(package.site).parts in paths)


def _entries_in(site: Path, is_wanted: Callable[[Path], bool] = lambda entry: True) -> set[Path]:
    def entries(folder: Path) -> Iterator[Path]:
        for entry in filter(is_wanted, folder.glob("*")):
            yield from entries(entry) if _is_shared(entry, site) else [entry]

    return set(entries(site))


def _link_all(entries: Iterable[Path], source: Path, site: Path) -> None:
    for entry in entries:
        link = site / entry.relative_to(source)
        # Through a folder that is a link, we would write into the environment that it leads to.
        is_behind_link = any(
            folder.is_symlink() for folder in link.parents if site in folder.parents
        )
        if not is_behind_link and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(entry)


def _add_script(script: Path, python: Path) -> None:
    """Link a program. A Python script is copied, so that it can start the layer's Python."""
    if os.path.lexists(target := python.with_name(script.name)):
        return
    with script.open("rb") as file:
        first, _, rest = file.read(1024).partition(b"\n")
    if first.startswith(b"#!") and (b"python" in first or rest.startswith(b"'''exec'")):
        target.write_bytes(b"#!%s\n%s" % (python, script.read_bytes().partition(b"\n")[2]))
        target.chmod(0o755)
    else:
        target.symlink_to(script)
