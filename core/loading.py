"""Import a workload file, in the same way for listing and for timing.

This module is staged into every environment: standard library only, Python 3.8 and later.
"""

from __future__ import annotations

import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from torchtrend.authoring import Workload, declared

BUILT_IN_PACKAGE = "torchtrend.workloads"

_folder: Path | None = None
_set_aside: dict[Path, dict[str, ModuleType]] = {}


def load(source: str) -> list[Workload]:
    """The workloads of a built-in module's name, or of a user's file's absolute path."""
    if source.startswith(BUILT_IN_PACKAGE):
        module = importlib.import_module(source)
    else:
        module = _import_file(Path(source))
    return [workload for workload in declared if workload.file == module.__file__]


def _import_file(path: Path) -> ModuleType:
    _enter(path.parent)
    # A package of its own for each folder: the file may be called random.py, and may say
    # `from . import neighbour`.
    package = "_workloads_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:12]
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(path.parent)]
    name = f"{package}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        # A neighbour may have imported this file under its plain name.
        declared[:] = [workload for workload in declared if workload.file != str(path)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _enter(folder: Path) -> None:
    """Make `import neighbour` mean this folder's: two folders may each have a utils.py."""
    global _folder
    if folder == _folder:
        return
    if _folder is not None:
        sys.path.remove(str(_folder))
        names = {entry.stem for entry in _folder.iterdir()}
        _set_aside[_folder] = {
            name: sys.modules.pop(name)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in names and _found_in(module, _folder, name)
        }
    # Last on the path, so that a neighbour never takes the place of a module that torch needs.
    sys.path.append(str(folder))
    sys.modules.update(_set_aside.pop(folder, {}))
    _folder = folder


def _found_in(module: ModuleType, folder: Path, name: str) -> bool:
    file = getattr(module, "__file__", None)
    return not isinstance(file, str) or file.startswith(str(folder / name.partition(".")[0]))
