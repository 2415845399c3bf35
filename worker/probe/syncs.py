"""Where a call makes the host wait for a CUDA device."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, Iterable

import torch

from torchtrend.worker.probe.clocks import Call

WARNING = "called a synchronizing CUDA operation"
WAITS = {"cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize"}
NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parent}/",
    warnings.__file__,
    str(Path(warnings.__file__).with_name("_py_warnings.py")),  # from Python 3.14
)


def by_line(call: Call, cuda: Any = torch.cuda) -> Counter[str]:
    """torch's own detector, from 1.10. It misses sparse and third-party code."""
    lines: Counter[str] = Counter()

    def note(message: object, *_: object, **__: object) -> None:
        if WARNING in str(message):
            lines[_users_line()] += 1

    before = cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            cuda.set_sync_debug_mode(before)
    return lines


def with_unplaced(lines: Counter[str], events: Iterable[Any]) -> list[dict[str, Any]]:
    """Add the waits that the profiler saw in the CUDA runtime and the detector did not."""
    missed = sum(event.name in WAITS for event in events) - sum(lines.values())
    places = lines.most_common() + [("a line that torch does not report", missed)] * (missed > 0)
    return [{"line": line, "count": count} for line, count in places]


def _users_line() -> str:
    frames = traceback.extract_stack(sys._getframe())
    theirs = [frame for frame in frames if not frame.filename.startswith(NOT_THE_USERS)]
    frame = (theirs or frames)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
