"""The cards that this process computes on, their memory, and waiting until they are idle."""

from __future__ import annotations

import os
import sys
from typing import Any, Collection

from torchtrend.worker.probe import graphs

# One block of torch's allocator (`kMinBlockSize` in c10). A program takes so much to try whether
# the card works, and may then go on without it.
TRIAL_BYTES = 512
# torch.compile puts some dozens of constants on any card that it finds, whatever it compiles
# (`_get_sfdp_patterns` in torch/_inductor/fx_passes/fuse_attention.py).
COMPILER, COMPILER_BYTES = "torch._inductor.fx_passes.fuse_attention", 2**16

_used: set[int] = set()
os.register_at_fork(after_in_child=_used.clear)


def in_use() -> list[int]:
    """Return torch's numbers for the cards that have held this process's tensors.

    That CUDA is initialized says nothing: asking for a card's name does that too (`_lazy_init` in
    torch/cuda/__init__.py). Nor need a program make its card the current one.
    """
    if not (cuda := graphs.initialized_cuda()):
        return []
    idle_bytes = COMPILER_BYTES if COMPILER in sys.modules else TRIAL_BYTES
    for number in set(range(cuda.device_count())) - _used:
        peak = _statistics(number).get("allocated_bytes.all.peak")
        if number == cuda.current_device() if peak is None else peak > idle_bytes:
            _used.add(number)
    return sorted(_used)


def were_used() -> bool:
    """True if `in_use` has found a card. This asks nothing of torch, so any thread may call it."""
    return bool(_used)


def wait(numbers: Collection[int] | None = None) -> None:
    """Wait for the cards, by default for all in use, unless a graph is being captured."""
    if numbers := in_use() if numbers is None else numbers:
        with graphs.no_new_capture:
            for number in () if graphs.is_capturing() else numbers:
                sys.modules["torch.cuda"].synchronize(number)


def allocated_bytes() -> int:
    return _largest("allocated_bytes.all.current")


def peak_bytes() -> int:
    return _largest("allocated_bytes.all.peak")


def describe() -> list[dict[str, Any]]:
    """Return each card in use, with the most that torch has reserved on it."""
    return [
        {
            "number": number,
            "name": _name(number),
            "reserved_bytes": _statistics(number).get("reserved_bytes.all.peak"),
        }
        for number in in_use()
    ]


def _largest(statistic: str) -> int:
    """Return the figure of the fullest card, since that is the one that runs out."""
    return max((_statistics(number).get(statistic, 0) for number in in_use()), default=0)


def _statistics(number: int) -> dict[str, int]:
    """Return the allocator's figures, or none if it keeps none. This gives no card a context."""
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        return {}
    try:
        return dict(sys.modules["torch.cuda"].memory_stats(number))
    except RuntimeError:  # a `CUDAPluggableAllocator`
        return {}


def _name(number: int) -> str:
    """Return the card's UUID, which torch has from 2.5, or else the host's number for it."""
    uuid = getattr(sys.modules["torch.cuda"].get_device_properties(number), "uuid", None)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[number:]
    return f"GPU-{uuid}" if uuid else (visible and visible[0].strip()) or str(number)
