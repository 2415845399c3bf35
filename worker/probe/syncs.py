"""Finding where a call makes the host wait for a CUDA device."""

from __future__ import annotations

import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from torchtrend.worker.probe.clocks import Call

RUNTIME_WAITS = {"cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize"}
LIBRARY_PATHS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parent}/",
    warnings.__file__,
    str(Path(warnings.__file__).with_name("_py_warnings.py")),  # from Python 3.14
)


def count_by_line(call: Call) -> Counter[str] | None:
    """Count a call's syncs with torch's own detector. Return None before 1.10, which has none."""
    if not hasattr(torch.cuda, "set_sync_debug_mode"):
        return None
    lines: Counter[str] = Counter()

    def count_sync(message: object, *_: object, **__: object) -> None:
        if "called a synchronizing CUDA operation" in str(message):
            lines[_current_user_line()] += 1

    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = count_sync
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return lines


def combine(lines: Counter[str] | None, events: list[Any]) -> list[dict[str, Any]] | None:
    """List the detector's syncs, and those of sparse or third-party code that only events show."""
    if lines is None and not events:
        return None
    counts = lines.most_common() if lines else []
    waits = sum(event.name in RUNTIME_WAITS for event in events)
    if (missed := waits - sum(count for _, count in counts)) > 0:
        counts.append(("a line that torch does not report", missed))
    return [{"line": line, "count": count} for line, count in counts]


def _current_user_line() -> str:
    frames = traceback.extract_stack()
    user_frames = [frame for frame in frames if not frame.filename.startswith(LIBRARY_PATHS)]
    frame = (user_frames or frames)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
