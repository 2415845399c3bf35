"""Running a notebook's cells as Jupyter does: in order, in one `__main__`, from its folder."""

from __future__ import annotations
import __future__

import ast
import builtins
import inspect
import json
import linecache
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from torchtrend.worker.probe.cells import CELL
from torchtrend.worker.probe.program import channel, sources


def run(notebook: str, cells: dict[str, str], uses_ipython: bool) -> None:
    """`cells` holds plain Python, by the cell's number."""
    cells = {f"{notebook}{CELL}{number}": code for number, code in cells.items()}
    for name, code in cells.items():  # for tracebacks, and for all that reads a function's source
        linecache.cache[name] = len(code), None, [f"{line}\n" for line in code.split("\n")], name
    main = _enter(notebook, uses_ipython)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for name, tree in sources.parse_cells(notebook, cells).items():
        compiled = compile(tree, name, "exec", flags, dont_inherit=True)
        flags |= compiled.co_flags & __future__.annotations.compiler_flag
        result = eval(compiled, vars(main))
        if compiled.co_flags & inspect.CO_COROUTINE:
            import asyncio  # only now, since its import would be timed

            asyncio.run(result)
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def _enter(notebook: str, uses_ipython: bool) -> ModuleType:
    """Give the process what a kernel has, and return its new `__main__`."""
    os.chdir(Path(notebook).parent)
    os.environ["MPLBACKEND"] = "agg"
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [notebook]
    sys.excepthook = _report
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(builtins)["display"] = lambda *values, **_: print(*map(repr, values), sep="\n")
    if uses_ipython:
        ipython: Any = __import__("IPython")
        config = __import__("traitlets.config").config.Config(HistoryManager={"enabled": False})
        shell = ipython.InteractiveShell.instance(user_module=main, config=config)
        shell.system = shell.system_raw  # the default needs a terminal of its own
    return main


def _report(kind: type[BaseException], error: BaseException, frames: Any) -> None:
    """Tell the worker the cell, and print its lines, which Python's own hook would not find."""
    places: list[Any] = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(frames)]
    if isinstance(error, SyntaxError):
        places.append((error.filename, error.lineno))
    for file, line in [place for place in places if CELL in str(place[0])][-1:]:
        channel.send("raised", source=f"{sources.shown_name(file)}:{line}")
    traceback.print_exception(kind, error, frames)


if __name__ == "__main__":
    run(os.path.normpath(sys.argv[1]), **json.loads(Path(sys.argv[2]).read_text()))
