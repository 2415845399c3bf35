"""Finding why a program ran under no build, from its output, its project and our variables."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from torchtrend.diagnosis import last_words
from torchtrend.errors import UsageError
from torchtrend.model.advice import Advice, AdviceKind
from torchtrend.model.measurements import Failure, FailureKind
from torchtrend.projects import notebooks
from torchtrend.projects.package_names import PACKAGE_OF_MODULE
from torchtrend.projects.text_files import read_text

MAX_FOLDERS = 2000  # that are searched for a module, since a project may hold a data set
_BY_FAILURE: dict[FailureKind, AdviceKind] = {
    "timeout": "timeout",
    "out_of_memory": "memory",
    "wrong_device": "device",
}
_FRAME = re.compile(r'File "(.+?)(?::cell \d+)?", line \d|^(\S+\.py):\d+: ', re.MULTILINE)
_READ_VARIABLE = re.compile(r"""\b(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["']""")


def advise(failure: Failure, project: Path, start: Path, dropped: Collection[str]) -> Advice:
    """`start` is where the program runs, and `dropped` has our variables that it does not get."""
    if kind := _BY_FAILURE.get(failure.kind):
        return Advice(kind)
    advice = last_words.read(failure.traceback)
    if advice.kind in ("module", "version"):
        return _of_import(advice, project)
    if advice.kind not in ("file", "unknown"):
        return advice
    if named := _named(last_words.last_statement(failure.traceback), dropped):
        return Advice("variable", named)
    is_relative = advice.name and not Path(advice.name).is_absolute()
    read = sorted(set(_variables_read(failure.traceback, project)).intersection(dropped))
    return replace(advice, folder=str(start) if is_relative else None, variables=tuple(read))


def _of_import(advice: Advice, project: Path) -> Advice:
    name = advice.name or ""
    top = name.partition(".")[0]
    folder, package = _folder_with(top, project), PACKAGE_OF_MODULE.get(name)
    if top in sys.stdlib_module_names and not folder:
        return Advice("python", name)
    if advice.kind == "module" and (name == top or package):
        return Advice("module", name, package, folder)
    if folder:  # the project's own code lacks it, and no version of a package would help
        return Advice("unknown")
    return Advice("version", name, top if top == "torch" else PACKAGE_OF_MODULE.get(top))


def _folder_with(module: str, project: Path) -> str | None:
    """Return a folder of the project, or of our PYTHONPATH, that holds the module."""
    own_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    above = [project.parent] if project.name == module else []
    for folder in [*(project / path for path in own_path), *_import_folders(project), *above]:
        if os.path.isfile(folder / f"{module}.py") or any((folder / module).glob("*.py")):  # noqa: PTH113
            return str(folder)
    return None


@lru_cache(maxsize=1)
def _import_folders(project: Path) -> list[Path]:
    """Return the project's folders that are neither packages nor environments."""
    folders = [project]
    for top, names, files in islice(os.walk(project), MAX_FOLDERS):
        if {"__init__.py", "pyvenv.cfg", "conda-meta"} & {*files, *names} and top != str(project):
            names.clear()
        else:
            names[:] = sorted(name for name in names if not name.startswith("."))
            folders.append(Path(top))
    return sorted(folders, key=lambda folder: len(folder.parts))


def _named(statement: str, dropped: Collection[str]) -> str | None:
    """Return a variable that the failing statement reads, or that its error names."""
    words = re.findall(r"(?<![\w/.-])[A-Z][A-Z\d_]{2,}(?![\w/-])", statement.rpartition("\n")[2])
    words += re.findall(r"KeyError: '(\w+)'", statement) if "environ" in statement else []
    return next(
        (word for word in [*words, *_READ_VARIABLE.findall(statement)] if word in dropped), None
    )


def _variables_read(output: str, project: Path) -> Iterator[str]:
    """Yield the variables that the project's files in a traceback read."""
    for file in {project / (plain or short) for plain, short in _FRAME.findall(output)}:
        if file.is_relative_to(project) and "site-packages" not in file.parts:
            try:
                is_notebook = file.suffix.lower() == notebooks.SUFFIX
                codes = notebooks.read_cells(file).values() if is_notebook else [read_text(file)]
            except UsageError:
                continue
            yield from _READ_VARIABLE.findall("\n".join(codes))
