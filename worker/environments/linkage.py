"""Which packages are compiled against torch, and whether they load under a build."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from torchtrend.projects.installed import Installed, Package
from torchtrend.projects.torch_packages import PART_OF_TORCH, pins_torch
from torchtrend.worker.environments.commands import run_confined
from torchtrend.worker.environments.disk import Store, read_record, write_record
from torchtrend.worker.environments.interpreters import Environment

_TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda|_hip|_python)?|c10(_cuda|_hip)?)\.so")
_FOR_ANOTHER_TORCH = re.compile(
    rf"undefined symbol: (_Z|aoti_|torch_)|{_TORCH_LIBRARY.pattern}: cannot open"
)


def is_library(name: str | PurePath) -> bool:
    return bool(re.search(r"\.so(\.\d+)*$", str(name)))


def links_torch(file: Path) -> bool:
    """True if the file is a shared library that needs one of torch's."""
    if not is_library(file):
        return False
    try:
        with file.open("rb") as stream:
            segments = [s for s in ELFFile(stream).iter_segments() if isinstance(s, DynamicSegment)]
            needed = (tag for segment in segments for tag in segment.iter_tags("DT_NEEDED"))
            return any(_TORCH_LIBRARY.fullmatch(vars(tag)["needed"]) for tag in needed)
    except (ELFError, OSError):
        return False


def compiled_modules(store: Store, package: Package) -> list[str]:
    """Return the package's top modules that hold code compiled against torch."""
    libraries = list(filter(is_library, package.files))
    if not libraries or PART_OF_TORCH.fullmatch(package.name):
        return []
    record = store.record_file("linkage", package.contents)
    if (modules := read_record(record, list[str])) is None:
        linked = (file for file in libraries if links_torch(package.site / file))
        modules = sorted({file.parts[0].partition(".")[0] for file in linked})
        write_record(record, modules)
    return modules


def unloadable(
    store: Store, environment: Environment, packages: Iterable[Package], installed: Installed | None
) -> Iterator[Package]:
    """Yield the packages that fail to import, because they were compiled for another torch.

    One that fails where it is installed does not count: the program does without it today.
    """
    facts = environment.facts
    for package in packages:
        if pins_torch(package.requirements, facts.version) or not compiled_modules(store, package):
            continue
        torch = facts.version, facts.git, facts.python
        if not _FOR_ANOTHER_TORCH.search(_import_error(store, package, environment.python, torch)):
            continue
        if installed and package is installed.packages.get(package.name):
            own_torch = installed.packages["torch"].contents, installed.python_version
            if _import_error(store, package, installed.python, own_torch):
                continue
        yield package


def _import_error(store: Store, package: Package, python: Path, torch: Iterable[object]) -> str:
    """Return the output of a failing import of the package under that torch, or else nothing."""
    record = store.record_file("import", package.contents, *torch)
    if (error := read_record(record, str)) is None:
        code = "import sys, torch\nfor name in sys.argv[1:]: __import__(name)"
        command = [str(python), "-c", code, *compiled_modules(store, package)]
        status, output = run_confined(store, command, f"importing {package.name}")
        write_record(record, error := output or "It failed." if status else "")
    return error
