"""A hook on Python's imports, which measures their time and memory and calls back after each."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from functools import lru_cache
from time import monotonic
from typing import Any, Callable

from torchtrend.worker.probe import heap

# An import that another import causes is charged to the outermost one.
seconds_by_module: dict[str, float] = {}
bytes_by_module: dict[str, int] = {}
module_callbacks: list[Callable[[str, Any], None]] = []  # get the name and the module
outermost_callbacks: list[Callable[[str, float, int], None]] = []  # get name, start and bytes

_thread = threading.local()


@lru_cache(maxsize=None)
def install_hook(clock: Callable[[], float] = monotonic) -> None:
    """Wrap importlib's private loader, once. Python has no public hook that sees an import end."""
    machinery = importlib.import_module("importlib._bootstrap")
    load = machinery._find_and_load

    def timed_load(name: str, *arguments: Any) -> Any:
        if name in sys.modules:
            return load(name, *arguments)
        is_outermost, start = not getattr(_thread, "is_importing", False), clock()
        _thread.is_importing = True
        bytes_before = heap.anonymous_bytes() if is_outermost else 0
        try:
            module = load(name, *arguments)
        finally:
            if is_outermost:
                _thread.is_importing, added_bytes = False, heap.anonymous_bytes() - bytes_before
                seconds_by_module[name] = seconds_by_module.get(name, 0.0) + clock() - start
                bytes_by_module[name] = bytes_by_module.get(name, 0) + added_bytes
                for report in outermost_callbacks:
                    report(name, start, added_bytes)
        for callback in module_callbacks:
            callback(name, module)
        if name == "torch._inductor.runtime.cache_dir_utils":
            # Inductor keeps precompiled headers for the whole host, and no variable moves them.
            module.default_cache_dir = lambda: os.environ["INDUCTOR_HEADERS"]
        return module

    vars(machinery)["_find_and_load"] = timed_load
