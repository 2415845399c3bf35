"""What a worker can ask of a probe. A request names a method, and gives its arguments as JSON."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from torchtrend.worker.probe import (
    compile_log,
    compiler,
    garbage,
    heap,
    profiles,
    recording,
    remedy,
    syncs,
)
from torchtrend.worker.probe.clocks import Clock, CudaClock
from torchtrend.worker.probe.failures import result_or_none
from torchtrend.worker.probe.first_pass import call_with_a_nudge, run_first_pass
from torchtrend.worker.probe.memory_meter import bytes_in_use
from torchtrend.worker.probe.stage import Stage

# A held heap goes on growing for a few calls, until its holes fit. So a block with this many page
# faults is timed again, but only a few times a set-up: a case that always faults is timed as it is.
RETRY_PAGE_FAULTS, MAX_RETRIES = 256, 3


class Commands:
    def __init__(self, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        if device == "cuda":
            _require_cuda()
        compile_log.install()
        remedy.apply()
        self._clock = CudaClock() if device == "cuda" else Clock()
        self._retries_left = 0
        self.stage = Stage(device)

    def pin(self, cores: list[int]) -> None:
        if hasattr(os, "sched_setaffinity"):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)

    def defaults(self) -> dict[str, str]:
        return self.stage.switches.describe_defaults()

    def compilation(self, variant: str | None) -> dict[str, Any] | None:
        return result_or_none(compile_log.read)

    def compiler_defaults(self) -> dict[str, str]:
        return result_or_none(compile_log.switch_defaults) or {}

    def late_imports(self) -> list[str]:
        """Return the slow modules that cases have imported, for the fork server to preload."""
        if self.stage.device != "cpu":
            return []  # importing them could start CUDA, which no later fork could use
        # These come with the first backward pass that is given gradients, and the first optimizer.
        modules = "torch.fx.experimental.symbolic_shapes", "torch._dynamo"
        return [name for name in modules if name in sys.modules]

    def first_pass(
        self, case: dict[str, Any], variant: str | None, second_look: bool, watched: bool = False
    ) -> dict[str, Any]:
        heap.unmap_on_free()
        heap.poison_allocations(second_look)
        try:
            return run_first_pass(self.stage, self._clock, case, variant, second_look, watched)
        finally:
            heap.poison_allocations(False)

    def nudged(self, case: dict[str, Any], variant: str | None) -> dict[str, Any]:
        return result_or_none(call_with_a_nudge, self.stage, case, variant) or {}

    def set_up(
        self, case: dict[str, Any], layout: int, hold_heap: bool = False, room: int = 0
    ) -> None:
        """Set up a case on a heap shuffled by the seed `layout`. Its calls leak `room` bytes."""
        if hold_heap:
            heap.hold()
        self._retries_left = MAX_RETRIES if hold_heap and not room else 0
        heap.shuffle(layout)
        self.stage.set_up(**case)
        if hold_heap:
            heap.prefault(room)

    def warm_up(
        self, variant: str | None, seconds: float, first: int = 1, most: float = math.inf
    ) -> float:
        """Make the `first` calls, then ever larger blocks, and return the seconds of one call.

        It ends after `seconds`, or before a block would have more than `most` calls.
        """
        with self.stage.turn(variant) as call:
            self._clock.block(call, first)
            calls, total_seconds = 1, 0.0
            while True:
                call_seconds: float = self._clock.block(call, calls)["seconds"]
                total_seconds += call_seconds * calls
                if total_seconds >= seconds or 2 * calls > most:
                    return call_seconds
                calls *= 2
                self.stage.collector.collect()

    def stretch(
        self, variant: str | None, calls: int, fewest: int, most: int, seconds: float
    ) -> dict[str, Any]:
        """Time from `fewest` to `most` blocks for about `seconds`, or until a block compiles."""
        times: list[float] = []
        collector, freed_bytes = self.stage.collector, self.stage.collector.freed_bytes
        faults, graphs, deadline = heap.page_faults(), compiler.graph_count(), monotonic() + seconds
        with self.stage.turn(variant) as call:
            while compiler.graph_count() == graphs and (
                len(times) < fewest
                or (len(times) < most and seconds > 0 and monotonic() < deadline)
            ):
                times.append(self._clock.unpreempted_seconds(call, calls))
                seconds -= times[-1] * calls
                collector.collect()
        faults = heap.page_faults() - faults
        collector.collect(full=True)
        return {
            "times": times,
            "graphs": max(0, compiler.graph_count() - graphs),
            "faults": faults,
            "garbage_bytes": collector.freed_bytes - freed_bytes,
            "in_use": bytes_in_use(self.stage.device),
        }

    def plain_loop(
        self, variant: str | None, calls: int, seconds: float, room_bytes: float
    ) -> dict[str, Any]:
        with self.stage.turn(variant) as call:
            return garbage.run_plain_loop(call, self.stage.device, calls, seconds, room_bytes)

    def blocks(
        self, variant: str | None, calls: int, lead_in: int, count: int = 1
    ) -> list[dict[str, Any]]:
        """Time blocks in a row. `lead_in` calls first refill the caches after another probe."""
        blocks: list[dict[str, Any]] = []
        with self.stage.turn(variant) as call:
            for _ in range(lead_in):
                call()
            while len(blocks) < count:
                faults = heap.page_faults()
                block = self._clock.block(call, calls)
                if heap.page_faults() - faults < RETRY_PAGE_FAULTS or not self._retries_left:
                    blocks.append(block)
                else:
                    self._retries_left -= 1
                    self.stage.collector.collect()
        return blocks

    def on_device(self, variant: str | None) -> dict[str, Any]:
        """Return where a call waits for the device and how long its kernels take, if known."""
        with self.stage.turn(variant) as call:
            lines = syncs.count_by_line(call)
            trace = result_or_none(profiles.trace_calls, call, 1, self._clock, "cuda")
        return {
            "syncs": syncs.combine(lines, trace.host_events if trace else []),
            "kernel_seconds": trace.kernel_seconds() if trace else None,
        }

    def device_time(self, variant: str | None, calls: int) -> dict[str, Any]:
        assert isinstance(self._clock, CudaClock)
        with self.stage.turn(variant) as call:
            return self._clock.time_on_device(call, calls)

    def profile(self, variant: str | None, calls: int) -> dict[str, Any] | None:
        """Return the time of each op and of an unprofiled call, or None if torch is too old."""
        if not profiles.is_available():
            return None
        heap.prefault_for_profiler()
        with self.stage.turn(variant) as call:
            if calls > 1:  # a short call would be timed with the caches of another probe's turn
                call()
            plain_seconds = self._clock.unpreempted_seconds(call, calls)
            profile = profiles.profile_calls(
                call, calls, self._clock, self.stage.device, plain_seconds
            )
        return {**profile, "plain_seconds": plain_seconds}

    def op_calls(self, variant: str | None, calls: int, calls_of: dict[str, Any]) -> object:
        """Return source code for the slowest calls of the op that `calls_of` names."""
        with self.stage.turn(variant) as call:
            stop_recording = recording.start(self.stage.device, {"calls_of": calls_of})
            for _ in range(calls):
                call()
            return stop_recording and stop_recording(calls)

    def clear(self) -> bool:
        return self.stage.clear()


def _require_cuda() -> None:
    """Raise, with the reason, unless this torch can run a kernel on the card."""
    if not torch.cuda.is_available():
        cuda = torch.version.cuda
        why = f"its CUDA {cuda} finds no card, or a driver too old" if cuda else "it has no CUDA"
        raise RuntimeError(f"torch {torch.__version__} cannot use the GPU: {why}")
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        raise RuntimeError(
            f"torch {torch.__version__} cannot run a kernel on {torch.cuda.get_device_name()}; it "
            f"was built for {' '.join(torch.cuda.get_arch_list())}: {str(error).splitlines()[0]}"
        ) from error
