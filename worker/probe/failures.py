"""Whether an exception is an error, or a feature that this build or device lacks."""

from __future__ import annotations

import re
import traceback
from pathlib import Path

MAX_REASON, MAX_TRACEBACK = 500, 8000
LACKS_FEATURE = {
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
IMPORTING = re.compile(r'  File "(<frozen importlib|.*/worker/probe/imports\.py")')
OURS = str(Path(__file__).parent), str(Path(__file__).parents[2] / "loading.py"), "<frozen"


def describe(error: BaseException) -> dict[str, str]:
    message = str(error).strip()
    unsupported = isinstance(error, NotImplementedError) or any(
        isinstance(error, kind) and pattern.search(message)
        for kind, pattern in LACKS_FEATURE.items()
    )
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(OURS):
        frames = frames.tb_next
    reason = ": ".join([type(error).__name__, *message.splitlines()[:1]])
    parts = traceback.format_exception(type(error), error, frames)
    trace = "".join(part for part in parts if not IMPORTING.match(part))
    if len(trace) > MAX_TRACEBACK:
        trace = f"{trace[: MAX_TRACEBACK // 2]}\n...\n{trace[-MAX_TRACEBACK // 2 :]}"
    return {
        "verdict": "unsupported" if unsupported else "error",
        "reason": reason[:MAX_REASON],
        "traceback": trace,
    }
