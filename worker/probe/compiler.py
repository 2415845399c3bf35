"""The state of torch.compile, read without importing it, since that takes seconds."""

import sys


def graph_count() -> int:
    """Return how many graphs torch.compile has compiled in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def reset() -> None:
    """Forget compiled code, or the next size of a model would be compiled with dynamic shapes."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo and dynamo.utils.counters.get("frames"):
        dynamo.reset()
        dynamo.utils.counters.clear()
