"""Compiling a project's files from their rewritten syntax trees, however Python comes to them."""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import os
import sys
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torchtrend.worker.probe import imports
from torchtrend.worker.probe.program import rewriting, trainers
from torchtrend.worker.probe.variables import PROJECT_VARIABLE

_PROJECT = os.environ.get(PROJECT_VARIABLE, "")
_OURS = str(Path(__file__).parents[3])
_keys: list[str] | None = []


def rewrite_as_loaded(keys: list[str] | None) -> None:
    """Rewrite the sites with those keys, or else all, in modules and in the main script."""
    global _keys
    _keys = keys
    loader_class: Any = importlib.machinery.SourceFileLoader
    get_code = loader_class.get_code

    def get_rewritten_code(loader: Any, name: str) -> Any:
        code = get_code(loader, name)  # this also caches the plain bytecode, for later runs
        if type(loader) is not loader_class or not _wanted_name(loader.path):
            return code
        return _compile(loader.get_data(loader.path), loader.path, "exec")

    def patch_runpy(name: str, module: Any) -> None:
        if name == "runpy":  # with which a spawned process runs the main script again
            module.compile = _compile

    loader_class.get_code = get_rewritten_code
    imports.module_callbacks.append(patch_runpy)
    if "runpy" in sys.modules:
        patch_runpy("runpy", sys.modules["runpy"])
    sys.path_hooks.insert(0, _MainScript)


@lru_cache(maxsize=None)
def shown_name(path: str) -> str | None:
    """Return the name that users see of a project's file, or None for any other file."""
    file = os.path.abspath(path)  # noqa: PTH100
    is_installed = any(part in file for part in ("/site-packages/", "/dist-packages/"))
    is_pythons = file.startswith((f"{sys.base_prefix}/lib/python", _OURS, f"{os.getcwd()}/<"))  # noqa: PTH109
    if is_installed or is_pythons or "/torch/" in file:
        return None
    if file.startswith(f"{_PROJECT}/"):
        return file[len(_PROJECT) + 1 :]
    return file if path == getattr(sys.modules["__main__"], "__file__", path) else None


def is_users(frame: FrameType) -> bool:
    return shown_name(frame.f_code.co_filename) is not None


def user_frame(frame: FrameType | None) -> FrameType | None:
    """Return the innermost frame of the user's own code, from that one outwards."""
    while frame and not is_users(frame):
        frame = frame.f_back
    return frame


def user_line(frame: FrameType | None) -> str | None:
    frame = user_frame(frame)
    return frame and f"{shown_name(frame.f_code.co_filename)}:{frame.f_lineno}"


def _wanted_name(path: str) -> str | None:
    trainer = trainers.FILES.search(path)
    name = trainer[1] if trainer else shown_name(path)
    return name if name and (_keys is None or rewriting.is_in(name, _keys)) else None


def _compile(source: bytes, path: str, mode: str) -> CodeType:
    tree: Any = source
    if name := _wanted_name(path):
        allows = trainers.allows if trainers.FILES.search(path) else None
        parsed = ast.parse(source, path)  # noqa: TID251
        tree = rewriting.rewrite(parsed, name, _keys, allows)
    code: CodeType = compile(tree, path, mode, dont_inherit=True)
    return code


def parse_cells(notebook: str, cells: dict[str, str]) -> dict[str, ast.Module]:
    """Return the rewritten tree of each cell, by the name under which it is compiled."""
    trees = {name: ast.parse(code, name) for name, code in cells.items()}  # noqa: TID251
    if file := _wanted_name(notebook):
        shown = {file + name[len(notebook) :]: tree for name, tree in trees.items()}
        rewriting.rewrite_cells(shown, file, _keys)
    return trees


class _MainScript:
    """Finds and loads the script of `python SCRIPT`, which no import hook sees.

    Python first asks the path hooks whether the script is an archive. If one takes it, Python
    runs the `__main__` that it finds there.
    """

    def __init__(self, path: str) -> None:
        is_main = not hasattr(sys.modules["__main__"], "__file__") and sys.argv[0].endswith(".py")
        if not (is_main and Path(path) in (Path(sys.argv[0]), Path(sys.argv[0]).absolute())):
            raise ImportError(path)
        sys.path_hooks.remove(_MainScript)
        if not Path(path).is_file() or not _wanted_name(path):
            raise ImportError(path)
        self._path = path

    def find_spec(self, name: str, target: object = None) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name == "__main__" else None

    def create_module(self, spec: object) -> None:
        return None

    def get_code(self, name: str) -> CodeType:
        return compile("__loader__.run(globals())", __file__, "exec")

    def run(self, variables: dict[str, Any]) -> None:
        """Run the script with the path and the variables that Python would have given it."""
        sys.path_importer_cache.pop(self._path, None)
        sys.path.remove(self._path)
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, str(Path(self._path).resolve().parent))
        loader = importlib.machinery.SourceFileLoader("__main__", self._path)
        variables.update(__file__=self._path, __loader__=loader, __spec__=None, __package__=None)
        exec(_compile(Path(self._path).read_bytes(), self._path, "exec"), variables)
