"""Parses Python code safely in a process that has several threads."""

import ast
import gc
import threading

_gc_lock = threading.Lock()


def parse(code: str | bytes, filename: str = "<unknown>") -> ast.Module:
    """Return the code's syntax tree, which is built while no other Python code can run.

    Python 3.11.7, among others, keeps one depth counter for all threads while it builds a tree,
    and raises SystemError if another is built meanwhile (CPython issue 106905). Libraries build
    trees too, so a lock is not enough. Only a garbage collection can interrupt the building.
    """
    with _gc_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(code, filename)  # noqa: TID251
        finally:
            if was_collecting:
                gc.enable()
