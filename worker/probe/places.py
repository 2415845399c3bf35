"""Marks in a profile that say which of the user's lines is running, and in which module.

The profiler's own stacks give only the line on which a function begins, and a dispatch mode would
change which ops run. So a trace function leaves an empty range wherever the place changes.
"""

from __future__ import annotations

import json
import os
import sys
import sysconfig
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, Iterator, Optional, Tuple

import torch

from torchtrend.worker.probe.program.startup import PROJECT_VARIABLE
from torchtrend.worker.probe.stage import graphs

MARK = "torchtrend::at "
MOST_MARKS = 20_000  # reading them takes a second. Later ops have no place
MODULE_CALL = "_call_impl"
OURS = Path(__file__).parents[2]

Place = Tuple[Optional[str], Optional[str]]  # "file:line", and the module's path
NOWHERE: Place = (None, None)

_STARTED_IN = Path.cwd()


def place_of(mark: str) -> Place:
    source, module = json.loads(mark[len(MARK) :])
    return source, module


@contextmanager
def marked() -> Iterator[None]:
    """Not beside torch.compile, which would compile the trace function too."""
    if graphs():
        yield
        return
    tracer, before = _Tracer(), sys.gettrace()
    running = [frame for frame in _stack(sys._getframe()) if frame.f_trace is None]
    for frame in running:  # a program's main loop is under way already
        frame.f_trace = tracer.follow(frame)
    tracer.mark(sys._getframe())
    sys.settrace(tracer.follow)
    try:
        yield
    finally:
        sys.settrace(before)
        for frame in running:
            frame.f_trace = None


class _Tracer:
    def __init__(self) -> None:
        self._place, self._left = NOWHERE, MOST_MARKS
        self._names: dict[int, dict[int, str]] = {}  # by the id of a module, those within it
        self._held: list[Any] = []  # or another module could get one of those ids

    def follow(self, frame: FrameType, event: str = "", _: object = None) -> Any:
        if self._left > 0 and _shown(frame.f_code.co_filename):
            return self._trace
        if self._left <= 0 or frame.f_code.co_name != MODULE_CALL:
            return None
        frame.f_trace_lines = False
        if event:
            self.mark(frame)
        return self._trace

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if self._left <= 0:
            frame.f_trace = None
            return None
        if event in ("line", "return"):
            self.mark(frame if event == "line" else frame.f_back)
        return self._trace

    def mark(self, frame: FrameType | None) -> None:
        if (place := self._place_at(frame)) != self._place:
            self._left -= 1
            self._place = place if self._left > 0 else NOWHERE
            with torch.profiler.record_function(MARK + json.dumps(self._place)):
                pass

    def _place_at(self, innermost: FrameType | None) -> Place:
        source, modules = None, []
        for frame in _stack(innermost):
            if source is None and (file := _shown(frame.f_code.co_filename)):
                source = f"{file}:{frame.f_lineno}"
            elif frame.f_code.co_name == MODULE_CALL:
                modules.append(frame.f_locals.get("self"))
        return source, self._path([one for one in modules if hasattr(one, "named_modules")])

    def _path(self, modules: list[Any]) -> str | None:
        """Of the innermost module, from the outermost one that holds it."""
        for outer in reversed(modules):
            if id(outer) not in self._names:
                named = outer.named_modules(prefix=type(outer).__name__)
                self._names[id(outer)] = {id(one): name for name, one in named}
                self._held.append(outer)
            if name := self._names[id(outer)].get(id(modules[0])):
                return name
        return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


@lru_cache(maxsize=None)
def _shown(name: str) -> str | None:
    """The file as its author would name it. None where it is not the user's."""
    file = Path(os.path.normpath(_STARTED_IN / name))
    libraries = {Path(sysconfig.get_path("stdlib")), Path(torch.__file__).parent}
    # The rows of an op table are compiled from text, so their lines say nothing.
    if OURS / "workloads" in file.parents and "ops" not in file.relative_to(OURS).parts:
        return str(file.relative_to(OURS))
    installed = {"site-packages", "dist-packages"} & set(file.parts) or libraries & set(
        file.parents
    )
    project = Path(os.environ.get(PROJECT_VARIABLE) or _STARTED_IN)
    # A project may be a copy within our own folder, beside the scripts that start a process.
    ours = OURS.parent in file.parents and OURS.parent not in project.parents
    ours = ours or (OURS.parent in file.parents and project not in file.parents)
    if installed or ours or not os.path.isfile(file):  # noqa: PTH113
        return None
    tops = [top for top in (project, _STARTED_IN) if top in file.parents and top != top.parent]
    return str(file.relative_to(tops[0]) if tops else file)
