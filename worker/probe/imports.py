"""The time and memory that a case's imports take, and one change to what it imports."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from functools import lru_cache
from time import monotonic
from typing import Any, Callable

from torchtrend.worker.probe import heap

# By the outermost module, since each was last emptied.
seconds: dict[str, float] = {}
sizes: dict[str, int] = {}
# Called with each new module, and with each outermost import's name, start and added bytes.
after_module: list[Callable[[str, Any], None]] = []
after_import: list[Callable[[str, float, int], None]] = []

_CACHE_MODULE = "torch._inductor.runtime.cache_dir_utils"
_within = threading.local()


@lru_cache(maxsize=None)
def follow() -> None:
    """Python has no public hook that sees an import end. This one sees only new modules."""
    machinery = importlib.import_module("importlib._bootstrap")
    load = machinery._find_and_load

    def timed_load(name: str, *arguments: Any) -> Any:
        if name in sys.modules:
            return load(name, *arguments)
        outermost, start = not getattr(_within, "busy", False), monotonic()
        _within.busy, before = True, outermost and heap.anonymous()
        try:
            module = load(name, *arguments)
        finally:
            if outermost:
                _within.busy, added = False, heap.anonymous() - before
                seconds[name] = seconds.get(name, 0.0) + monotonic() - start
                sizes[name] = sizes.get(name, 0) + added
                for tell in after_import:
                    tell(name, start, added)
        for hook in after_module:
            hook(name, module)
        if name == _CACHE_MODULE:
            # Inductor keeps precompiled headers for the whole host, and no variable moves them.
            module.default_cache_dir = lambda: os.environ["INDUCTOR_HEADERS"]
        return module

    vars(machinery)["_find_and_load"] = timed_load
