"""Marks in a profile that say which of the user's lines is running, and in which `nn.Module`.

The profiler's own stacks give only the line on which a function begins, and a dispatch mode would
change which ops run. So a trace function records an empty event wherever the call site changes.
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
from typing import Any, Iterator, Optional, Sequence, Tuple

import torch

from torchtrend.worker.probe import cells, compiler
from torchtrend.worker.probe.variables import PROJECT_VARIABLE

CallSite = Tuple[Optional[str], Optional[str]]  # "file:line", and a path such as "Net.blocks.1"
UNKNOWN: CallSite = (None, None)

MARK_PREFIX = "torchtrend::at "
MAX_MARKS = 20_000  # reading this many takes a second; later ops get no call site
MODULE_CALL = "_call_impl"  # the method through which torch calls every module

_PACKAGE_FOLDER = Path(__file__).parents[2]
_START_FOLDER = Path.cwd()


def is_mark(event_name: str) -> bool:
    return event_name.startswith(MARK_PREFIX)


def read_mark(event_name: str) -> CallSite:
    source, module = json.loads(event_name[len(MARK_PREFIX) :])
    return source, module


def innermost_line(stack: Sequence[tuple[str, object]]) -> str | None:
    """Return the last of some files and line numbers that is the user's."""
    places = ((_user_file(filename), number) for filename, number in reversed(stack))
    return next((f"{file}:{number}" for file, number in places if file), None)


@contextmanager
def marking() -> Iterator[None]:
    """Mark call sites. The ops of a compiled function get the line that calls it."""
    tracer, previous_trace = _Tracer(), sys.gettrace()
    open_frames = [frame for frame in _stack(sys._getframe()) if frame.f_trace is None]
    for frame in open_frames:  # a program's main loop is under way already
        frame.f_trace = tracer.enter_frame(frame)
    tracer.mark(sys._getframe())
    sys.settrace(tracer.enter_frame)
    try:
        yield
    finally:
        sys.settrace(previous_trace)
        for frame in open_frames:
            frame.f_trace = None


class _Tracer:
    def __init__(self) -> None:
        self._site, self._marks_left = UNKNOWN, MAX_MARKS
        self._sites = Sites()
        self._is_compiled = compiler.watch_from(self.enter_frame, self._trace)

    def enter_frame(self, frame: FrameType, event: str = "", _: object = None) -> Any:
        """Return the trace function for a frame of the user's or of a module's call, else None."""
        if self._is_compiled():
            return None
        if self._marks_left > 0 and _user_file(frame.f_code.co_filename):
            return self._trace
        if self._marks_left <= 0 or frame.f_code.co_name != MODULE_CALL:
            return None
        frame.f_trace_lines = False
        if event:
            self.mark(frame)
        return self._trace

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if self._marks_left <= 0:
            frame.f_trace = None
            return None
        if event in ("line", "return") and not self._is_compiled():
            self.mark(frame if event == "line" else frame.f_back)
        return self._trace

    def mark(self, frame: FrameType | None) -> None:
        if (site := self._sites.of(frame)) != self._site:
            self._marks_left -= 1
            self._site = site if self._marks_left > 0 else UNKNOWN
            with torch.profiler.record_function(MARK_PREFIX + json.dumps(self._site)):
                pass


class Sites:
    """Finds the user's line and the module that a frame is in."""

    def __init__(self) -> None:
        self._paths: dict[int, dict[int, str]] = {}  # by the ids of a module and of its submodule
        self._modules: list[Any] = []  # stay alive, so that no other module gets one of those ids

    def of(self, innermost: FrameType | None) -> CallSite:
        source, callees = None, []
        for frame in _stack(innermost):
            if source is None and (file := _user_file(frame.f_code.co_filename)):
                source = (
                    None if compiler.has_rewritten(frame.f_code) else f"{file}:{frame.f_lineno}"
                )
            elif frame.f_code.co_name == MODULE_CALL:
                callees.append(frame.f_locals.get("self"))
        modules = [callee for callee in callees if hasattr(callee, "named_modules")]
        return source, self._module_path(modules)

    def _module_path(self, modules: list[Any]) -> str | None:
        """Return the path of the first module within the last one that contains it."""
        for outer in reversed(modules):
            if id(outer) not in self._paths:
                submodules = outer.named_modules(prefix=type(outer).__name__)
                self._paths[id(outer)] = {id(module): path for path, module in submodules}
                self._modules.append(outer)
            if path := self._paths[id(outer)].get(id(modules[0])):
                return path
        return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


@lru_cache(maxsize=None)
def _user_file(filename: str) -> str | None:
    """Return a file's path as its author would write it, or None if it is not the user's code."""
    file = Path(os.path.normpath(_START_FOLDER / filename))
    if _PACKAGE_FOLDER / "workloads" in file.parents:
        workload_file = file.relative_to(_PACKAGE_FOLDER)
        if "ops" not in workload_file.parts:  # those are compiled from text, so lines say nothing
            return str(workload_file)
    libraries = {Path(sysconfig.get_path("stdlib")), Path(torch.__file__).parent}
    libraries |= {Path(folder) for folder in [os.environ.get("TORCHINDUCTOR_CACHE_DIR")] if folder}
    if {"site-packages", "dist-packages"} & set(file.parts) or libraries & set(file.parents):
        return None
    # The folder around this package holds our start-up scripts, and maybe a copy of the project.
    staging = _PACKAGE_FOLDER.parent
    project = Path(os.environ.get(PROJECT_VARIABLE) or _START_FOLDER)
    in_project_copy = staging in project.parents and project in file.parents
    exists = os.path.isfile(cells.file_of(str(file)))  # noqa: PTH113
    if (staging in file.parents and not in_project_copy) or not exists:
        return None
    tops = [top for top in (project, _START_FOLDER) if top in file.parents and top != top.parent]
    return str(file.relative_to(tops[0]) if tops else file)
