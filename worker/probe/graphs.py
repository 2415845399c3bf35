"""CUDA graphs: knowing when one is being captured, and what to do after each of its replays.

Waiting for the card, or copying from it, fails a capture that any thread has begun (CUDA
programming guide, "Prohibited and Unhandled Operations"). Every capture of torch's goes through
`torch.cuda.CUDAGraph`, that of `mode="reduce-overhead"` too (torch/_inductor/cudagraph_trees.py).
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable

Callback = Callable[[], object]

no_new_capture = threading.RLock()  # keeps other threads from beginning one
_captures: dict[int, list[Callback]] = {}  # what is deferred, by the thread that captures


def watch(graph_class: Any) -> None:
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

    @functools.wraps(begin)
    def capture_begin(graph: Any, *arguments: Any, **options: Any) -> None:
        with no_new_capture:
            begin(graph, *arguments, **options)
            graph._torchtrend_deferred = _captures[threading.get_ident()] = []

    @functools.wraps(end)
    def capture_end(graph: Any, *arguments: Any, **options: Any) -> None:
        try:
            end(graph, *arguments, **options)
        finally:
            _captures.pop(threading.get_ident(), None)

    @functools.wraps(replay)
    def replay_with_callbacks(graph: Any, *arguments: Any, **options: Any) -> None:
        replay(graph, *arguments, **options)
        for callback in getattr(graph, "_torchtrend_deferred", ()):
            callback()

    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
    graph_class.replay = replay_with_callbacks


def is_capturing() -> bool:
    """True while any thread captures with torch, or this one's stream with another library."""
    stream_is_capturing = getattr(initialized_cuda(), "is_current_stream_capturing", bool)
    return bool(_captures or stream_is_capturing())


def initialized_cuda() -> Any:
    """Return `torch.cuda` if this process has begun to use it, and otherwise None."""
    cuda: Any = sys.modules.get("torch.cuda")
    return cuda if hasattr(cuda, "is_initialized") and cuda.is_initialized() else None


def defer(callback: Callback) -> bool:
    """If this thread is capturing, have each replay of the graph call back, and return True."""
    if (deferred := _captures.get(threading.get_ident())) is not None:
        deferred.append(callback)
    return deferred is not None
