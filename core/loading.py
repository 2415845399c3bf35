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

_current_folder: Path | None = None
_modules_by_folder: dict[Path, dict[str, ModuleType]] = {}


def load(source: str) -> list[Workload]:
    """Import a built-in module by name, or a user's file by path, and return its workloads."""
    if source.startswith(BUILT_IN_PACKAGE):
        module = importlib.import_module(source)
    else:
        module = _import_file(Path(source))
    return [workload for workload in declared if workload.file == module.__file__]


def _import_file(path: Path) -> ModuleType:
    _switch_folder(path.parent)
    # Each folder gets a package of its own, because the file may be called random.py, and may say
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


def _switch_folder(folder: Path) -> None:
    """Make `import neighbour` load this folder's module: two folders may each have a utils.py."""
    global _current_folder
    if folder == _current_folder:
        return
    if _current_folder is not None:
        sys.path.remove(str(_current_folder))
        names = {entry.stem for entry in _current_folder.iterdir()}
        _modules_by_folder[_current_folder] = {
            name: sys.modules.pop(name)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in names and _comes_from(module, _current_folder, name)
        }
    # Last on the path, so that a neighbour never takes the place of a module that torch needs.
    sys.path.append(str(folder))
    sys.modules.update(_modules_by_folder.pop(folder, {}))
    _current_folder = folder


def _comes_from(module: ModuleType, folder: Path, name: str) -> bool:
    file = getattr(module, "__file__", None)
    return not isinstance(file, str) or file.startswith(str(folder / name.partition(".")[0]))
