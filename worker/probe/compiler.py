"""The state of torch.compile, read without importing it, since that takes seconds."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any, Callable

from torchtrend.worker.probe import imports


def graph_count() -> int:
    """Return how many graphs torch.compile has compiled in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function in a form that torch.compile leaves alone when torch's C++ calls it."""
    holder: Any = type("NeverCompiled", (), {"__call__": staticmethod(function)})

    def disable(name: str, dynamo: Any) -> None:
        if name == "torch._dynamo" and dynamo:
            holder.__call__ = staticmethod(dynamo.disable(function))

    disable("torch._dynamo", sys.modules.get("torch._dynamo"))
    imports.module_callbacks.append(disable)
    return holder()  # type: ignore[no-any-return]


def watch_from(*functions: Any) -> Callable[[], bool]:
    """Return a test for whether a compiled function is running, which those functions may call.

    Dynamo would compile a trace function too. It now leaves these alone, but not what they call.
    """
    frames = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:
        return bool
    set_hook = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame

    def is_compiled() -> bool:
        set_hook(hook := set_hook(None))
        return hook is not None

    for function in (*functions, is_compiled):
        frames.skip_code(function.__code__)
    return is_compiled


def has_rewritten(code: CodeType) -> bool:
    """True of the code that Dynamo runs in place of a function. Its line numbers mean little."""
    return code in getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", ())


def reset() -> None:
    """Forget compiled code, or the next size of a model would be compiled with dynamic shapes."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo and dynamo.utils.counters.get("frames"):
        dynamo.reset()
        dynamo.utils.counters.clear()
