"""What a worker can ask of a probe. Each method takes and returns JSON."""

from __future__ import annotations

import gc
import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from torchtrend.worker.probe import heap, profiles, recording, remedy
from torchtrend.worker.probe.clocks import Clock, CudaClock
from torchtrend.worker.probe.first_pass import first_pass, on_device
from torchtrend.worker.probe.meter import in_use
from torchtrend.worker.probe.stage import Stage, graphs

Reply = Any
# Imported by the first backward pass that is given gradients, and by the first optimizer.
LATE_IMPORTS = ("torch.fx.experimental.symbolic_shapes", "torch._dynamo")
# A held heap goes on growing for a few calls, until its holes fit. A block with so many page
# faults is taken again, a few times for each set-up: a case that always faults is timed as it is.
SETTLED_FAULTS, RETAKES = 256, 3


class Commands:
    def __init__(self, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        if device == "cuda":
            _check_cuda()
        remedy.apply()
        self._clock = CudaClock() if device == "cuda" else Clock()
        self._retakes = 0
        self.stage = Stage(device)

    def pin(self, cores: list[int]) -> Reply:
        if hasattr(os, "sched_setaffinity"):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)

    def defaults(self) -> Reply:
        return self.stage.switches.described()

    def late_imports(self) -> Reply:
        """What cases have imported that takes seconds. On CUDA it could spoil a later fork."""
        return [name for name in LATE_IMPORTS if name in sys.modules and self.stage.device == "cpu"]

    def first_pass(
        self, case: dict[str, Any], variant: str | None, second_look: bool, watched: bool = False
    ) -> Reply:
        heap.follow_use()
        heap.scribble(second_look)
        try:
            return first_pass(self.stage, self._clock, case, variant, second_look, watched)
        finally:
            heap.scribble(False)

    def set_up(
        self, case: dict[str, Any], layout: int, hold_heap: bool = False, room: int = 0
    ) -> Reply:
        """`room` is the bytes that its calls will leak. A held heap has those pages ready."""
        if hold_heap:
            heap.hold()
        self._retakes = RETAKES * (hold_heap and not room)
        heap.shift(layout)
        self.stage.set_up(**case)
        heap.touch(room * hold_heap)

    def warm_up(
        self, variant: str | None, seconds: float, first: int = 1, most: float = math.inf
    ) -> Reply:
        """After the `first` calls, go on for `seconds` or the `most`. Gives the time of a call."""
        with self.stage.turn(variant) as call:
            self._clock.block(call, first)
            calls, spent = 1, 0.0
            while True:
                each = self._clock.block(call, calls)["seconds"]
                spent += each * calls
                if spent >= seconds or 2 * calls > most:
                    return each
                calls *= 2

    def stretch(
        self, variant: str | None, calls: int, fewest: int, most: int, seconds: float
    ) -> Reply:
        """The times of blocks that follow each other, up to one that compiles, and what is left."""
        times: list[float] = []
        faults, compiled, deadline = heap.page_faults(), graphs(), monotonic() + seconds
        with self.stage.turn(variant) as call:
            while graphs() == compiled and (
                len(times) < fewest
                or (len(times) < most and seconds > 0 and monotonic() < deadline)
            ):
                times.append(self._clock.own_seconds(call, calls))
                seconds -= times[-1] * calls
                gc.collect(0)
        return {
            "times": times,
            "graphs": max(0, graphs() - compiled),
            "faults": heap.page_faults() - faults,
            "in_use": in_use(self.stage.device),
        }

    def block(self, variant: str | None, calls: int, lead_in: int) -> Reply:
        """The `lead_in` calls are not timed: they refill the caches after another probe's turn."""
        with self.stage.turn(variant) as call:
            for _ in range(lead_in):
                call()
            while True:
                faults = heap.page_faults()
                block = self._clock.block(call, calls)
                if heap.page_faults() - faults < SETTLED_FAULTS or not self._retakes:
                    return block
                self._retakes -= 1

    def on_device(self, variant: str | None) -> Reply:
        with self.stage.turn(variant) as call:
            return on_device(call, self._clock)

    def device_time(self, variant: str | None, calls: int) -> Reply:
        assert isinstance(self._clock, CudaClock)
        with self.stage.turn(variant) as call:
            return self._clock.device_time(call, calls)

    def profile(self, variant: str | None, calls: int) -> Reply:
        """None where the build is too old."""
        if not profiles.available():
            return None
        heap.grow()
        with self.stage.turn(variant) as call:
            if calls > 1:  # a short call would be timed with the caches of another probe's turn
                call()
            plain_seconds = self._clock.own_seconds(call, calls)
            seen = profiles.profile(call, calls, self._clock, self.stage.device)
        return {**seen, "plain_seconds": plain_seconds}

    def op_calls(self, variant: str | None, calls: int, calls_of: dict[str, str]) -> Reply:
        with self.stage.turn(variant) as call:
            end = recording.start(self.stage.device, {"calls_of": calls_of})
            for _ in range(calls):
                call()
            return end and end(calls)

    def clear(self) -> Reply:
        return self.stage.clear()


def _check_cuda() -> None:
    """Never fall back to the CPU."""
    if not torch.cuda.is_available():
        built = torch.version.cuda
        why = f"its CUDA {built} finds no card, or a driver too old" if built else "it has no CUDA"
        raise RuntimeError(f"torch {torch.__version__} cannot use the GPU: {why}")
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        raise RuntimeError(
            f"torch {torch.__version__} cannot run a kernel on {torch.cuda.get_device_name()}; it "
            f"was built for {' '.join(torch.cuda.get_arch_list())}: {str(error).splitlines()[0]}"
        ) from error
