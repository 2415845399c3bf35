"""Describing an exception as an error, or as a feature that this build or device lacks."""

from __future__ import annotations

import re
import traceback
import warnings
from pathlib import Path
from typing import Any, Callable, TypeVar

Result = TypeVar("Result")

MISSING_FEATURE_MESSAGES = {
    RuntimeError: re.compile(
        r"not implemented (for|on)|is not (yet |currently )?(implemented|supported)"
        r"|not supported (for|on)|does not (yet )?support|[Uu]nsupported (dtype|data type|device)"
        r"|no kernel image|No available kernel|[Nn]ot compiled with"
    ),
    AttributeError: re.compile(
        r"(module '(torch|torch\.[\w.]+)'|'(torch\._C\.\w+|Tensor|_OpNamespace)' .*?)"
        r" has no attribute"
    ),
    ImportError: re.compile(r"No module named 'torch\.|cannot import name .* from 'torch[.']"),
}
IMPORT_FRAME = re.compile(r'  File "(<frozen importlib|.*/worker/probe/imports\.py")')
OUR_PATHS = str(Path(__file__).parent), str(Path(__file__).parents[2] / "loading.py"), "<frozen"


def describe(error: BaseException) -> dict[str, str]:
    """Return the verdict, a one-line reason, and the traceback without our own frames."""
    message = str(error).strip()
    unsupported = isinstance(error, NotImplementedError) or any(
        isinstance(error, kind) and pattern.search(message)
        for kind, pattern in MISSING_FEATURE_MESSAGES.items()
    )
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(OUR_PATHS):
        frames = frames.tb_next
    reason = ": ".join([type(error).__name__, *message.splitlines()[:1]])
    parts = traceback.format_exception(type(error), error, frames)
    trace = "".join(part for part in parts if not IMPORT_FRAME.match(part))
    if len(trace) > 8000:
        trace = f"{trace[:4000]}\n...\n{trace[-4000:]}"
    return {
        "verdict": "unsupported" if unsupported else "error",
        "reason": reason[:500],
        "traceback": trace,
    }


def result_or_none(function: Callable[..., Result], *arguments: Any) -> Result | None:
    """Return the result of a check that a case can do without, or None. Warnings are hidden."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*arguments)
    except Exception:
        return None
