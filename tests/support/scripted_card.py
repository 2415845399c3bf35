"""Gives the scripted torch cards for a program, which is timed by the real clock.

It runs within scripted_torch.py. As on real cards, `kernel` returns at once, a wait fails the
capture of a graph, and all processes share the memory. Where SCRIPTED_LOG names a folder that they
can all write to, each kernel's span is logged there.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

torch = sys.modules["torch"]
CARD_BYTES = 16 * 2**30
LOG = os.environ.get("SCRIPTED_LOG")

card = SimpleNamespace(is_initialized=False, capture=None, busy_until={}, allocated={})


def _visible():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    return [int(number) for number in listed.split(",") if number]


def allocate(size, number=0):
    if number >= len(_visible()):
        raise RuntimeError("CUDA error: invalid device ordinal")
    card.is_initialized = True
    card.allocated[number] = card.allocated.get(number, 0) + size
    if LOG:
        Path(LOG, f"{os.getpid()}.bytes").write_text(str(card.allocated[number]))
        holders = (f for f in Path(LOG).glob("*.bytes") if Path("/proc", f.stem).exists())
        if sum(int(file.read_text() or 0) for file in holders) > CARD_BYTES:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")


def kernel(seconds, op="aten::mm", name="gemm", number=0):
    if card.capture is not None:
        card.capture.append((seconds, op, name, number))
        return
    start = max(time.monotonic(), card.busy_until.get(number, 0))
    card.busy_until[number] = start + seconds
    torch.op(op, seconds, name)
    if LOG:
        with Path(LOG, "kernels").open("a") as log:
            print(torch.__version__, os.getppid(), start, start + seconds, file=log)


def synchronize(number=0):
    if card.capture is not None:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    time.sleep(max(0, card.busy_until.get(number, 0) - time.monotonic()))


class CUDAGraph:
    def capture_begin(self):
        card.capture = self._kernels = []

    def capture_end(self):
        card.capture = None

    def replay(self):
        for launch in self._kernels:
            kernel(*launch)


def memory_stats(number):
    names = "allocated_bytes.all.current", "allocated_bytes.all.peak", "reserved_bytes.all.peak"
    return dict.fromkeys(names, card.allocated.get(number, 0))


def get_device_name():
    card.is_initialized = True
    return "Scripted GPU"


vars(torch.cuda).update(
    is_initialized=lambda: card.is_initialized,
    is_current_stream_capturing=lambda: False,  # as for a capture on another stream
    device_count=lambda: len(_visible()),
    current_device=lambda: 0,
    get_device_properties=lambda n: SimpleNamespace(uuid=f"scripted-{_visible()[n]}"),
    get_device_name=get_device_name,
    memory_stats=memory_stats,
    synchronize=synchronize,
    CUDAGraph=CUDAGraph,
    allocate=allocate,
    kernel=kernel,
)
sys.modules["torch.cuda"] = torch.cuda
if "RANK" in os.environ:
    sys.modules["torch.distributed"] = SimpleNamespace(
        is_initialized=lambda: True,
        get_rank=lambda: int(os.environ["RANK"]),
        get_world_size=lambda: 2,
    )
