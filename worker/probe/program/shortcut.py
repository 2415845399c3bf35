"""Reading installed packages without asking the sandbox's supervisor, which saves a second.

`torchtrend.sandbox.shortcut` explains how that works, and when it is safe.
"""

from __future__ import annotations

import ctypes
import importlib
import mmap
import os
import sys
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Callable

_libc = ctypes.CDLL(None)


def take(descriptor: int, listing_bytes: int, installed: list[str], switch: str, kept: str) -> None:
    """Patch `os.stat` and importlib to use the shortcut, while the file `switch` holds a 1.

    The folder `kept` has the bytecode that the first run compiled. It takes the shortcut too, or a
    build that came without bytecode would seem to import more slowly.
    """
    with Path(switch).open("rb") as file:
        is_open = mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ)
    libraries = (Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    parents = {str(folder) for library in libraries for folder in (library, *library.parents)}

    def applies(path: object) -> bool:
        if not isinstance(path, str):
            return isinstance(path, PurePath) and applies(str(path))
        if not is_open[0]:
            return False
        is_installed = any(part in path for part in installed)
        return path in parents or (is_installed and path[0] == "/" and "/../" not in path)

    for name in ("stat", "lstat"):
        original = getattr(os, name)
        replacement = _Stat(original, applies, descriptor)
        setattr(os, name, replacement)
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in functions:
                functions.add(replacement)

    machinery: Any = importlib.import_module("importlib._bootstrap_external")
    original_get_data = machinery.FileLoader.get_data
    original_fill_cache = machinery.FileFinder._fill_cache

    real_folder = lru_cache(maxsize=None)(os.path.realpath)

    def kept_copy(path: str) -> str:
        folder, _, name = path.rpartition("/__pycache__/")
        return f"{kept}{real_folder(folder)}/__pycache__/{name}"

    def get_data(loader: object, path: str) -> Any:
        if applies(path):
            for file in (kept_copy(path), path) if path.endswith(".pyc") else (path,):
                try:
                    with os.fdopen(os.open(file, os.O_RDONLY, dir_fd=descriptor), "rb") as stream:
                        return stream.read()
                except OSError:
                    pass
        return original_get_data(loader, path)

    def fill_cache(finder: Any) -> None:
        names = _listdir(finder.path, descriptor, listing_bytes) if applies(finder.path) else None
        if names is None:
            original_fill_cache(finder)
        else:
            finder._path_cache = names

    machinery._path_stat, machinery.FileLoader.get_data = os.stat, get_data
    machinery.FileFinder._fill_cache = fill_cache


def _listdir(path: str, descriptor: int, buffer_bytes: int) -> set[str] | None:
    """Return the names in a folder, or None if it cannot be listed this way."""
    try:
        read, folder = _libc.getdents64, os.open(path, os.O_DIRECTORY, dir_fd=descriptor)
    except (AttributeError, OSError):  # glibc has the function from 2.30
        return None
    names, buffer = set(), ctypes.create_string_buffer(buffer_bytes)
    while (size := read(folder, buffer, ctypes.c_size_t(buffer_bytes))) > 0:
        records, start = buffer.raw, 0
        while start < size:  # a struct linux_dirent64 has its length at 16, and its name at 19
            names.add(os.fsdecode(records[start + 19 : records.index(0, start + 19)]))
            start += int.from_bytes(records[start + 16 : start + 18], sys.byteorder)
    os.close(folder)
    return names if size == 0 else None


class _Stat:
    """Replaces `os.stat` or `os.lstat`. A function would turn into a method inside a class."""

    def __init__(
        self, stat: Callable[..., os.stat_result], applies: Callable[[object], bool], folder: int
    ) -> None:
        self._original, self._applies, self._folder = stat, applies, folder
        self.__name__ = self.__qualname__ = stat.__name__
        self.__module__, self.__doc__ = "os", stat.__doc__

    def __call__(self, path: object, **options: Any) -> os.stat_result:
        if not options and self._applies(path):
            try:
                return self._original(path, dir_fd=self._folder)
            except OSError:
                if "/__pycache__" not in str(path):  # bytecode may exist in the sandbox alone
                    raise
        return self._original(path, **options)

    def __reduce__(self) -> str:
        return self.__name__
