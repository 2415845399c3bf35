"""Which packages are compiled against torch, and whether they load under a build."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from torchtrend.projects.installed import Package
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
    store: Store, environment: Environment, packages: Iterable[Package]
) -> Iterator[Package]:
    """Yield the packages that pin no torch, and fail to import since they were made for another."""
    facts = environment.facts
    for package in packages:
        if pins_torch(package.requirements) or not (modules := compiled_modules(store, package)):
            continue
        record = store.record_file(
            "loads", package.contents, facts.version, facts.git, facts.python
        )
        if (loads := read_record(record, bool)) is None:
            code = "import sys, torch\nfor name in sys.argv[1:]: __import__(name)"
            command = [str(environment.python), "-B", "-c", code, *modules]
            status, output = run_confined(store, command, f"importing {package.name}")
            loads = not (status and _FOR_ANOTHER_TORCH.search(output))
            write_record(record, loads)
        if not loads:
            yield package
