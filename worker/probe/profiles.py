"""Running code under torch's profiler."""

from __future__ import annotations

import math
import re
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from time import monotonic, sleep
from typing import Any, Callable, ContextManager, Iterator

import torch

from torchtrend.worker.probe import call_sites, compile_log, compiler
from torchtrend.worker.probe.clocks import Call, Clock, Preemption
from torchtrend.worker.probe.traces import CALLS_MARK, Trace

# Time for which the core was taken away is charged to some op, so such a profile is taken again.
MAX_PREEMPTED_SHARE, RETRY_SECONDS = 0.05, 0.2
# CUDA kernels get lost at the start of a profile, so each further try waits longer there.
SETTLING_SECONDS = (0.0, 0.05, 0.5)
# Marking lines adds about 80 µs to each call of a compiled function, which would drown a short one.
MIN_MARKED_COMPILED_SECONDS = 0.002


def is_available() -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2]) >= (1, 13)


def profile_calls(
    call: Call, calls: int, clock: Clock, device: str, call_seconds: float = math.inf
) -> dict[str, Any]:
    """Return the time that one call spends in each op, and outside all of them."""
    deadline = monotonic() + RETRY_SECONDS
    while True:
        trace = trace_calls(call, calls, clock, device, partial(_marking, call_seconds))
        trace.require_all_kernels()
        if trace.preempted_share < MAX_PREEMPTED_SHARE or monotonic() > deadline:
            break
    return {"ops": trace.op_times(calls), "outside_seconds": trace.seconds_outside_ops() / calls}


def trace_calls(
    call: Call,
    calls: int,
    clock: Clock,
    device: str,
    marking: Callable[[], ContextManager[None]] = nullcontext,
) -> Trace:
    """Return the profiler's events during the calls, trying again if it loses a kernel."""
    for settling_seconds in SETTLING_SECONDS:
        clock.synchronize()
        with tracing(device) as trace:
            if settling_seconds:
                sleep(settling_seconds)
            call()  # the profiler's own start leaves the caches cold
            clock.synchronize()
            with torch.profiler.record_function(CALLS_MARK), marking(), Preemption() as preemption:
                for _ in range(calls):
                    call()
            clock.synchronize()
        trace.keep_marked_calls()
        trace.preempted_share = preemption.share
        if not trace.lost_kernels():
            break
    return trace


def start_recording(
    device: str, step_seconds: float = math.inf
) -> Callable[[int], list[dict[str, Any]]]:
    """Profile whatever runs next. Return a function that stops, and gives the ops' times."""
    contexts = ExitStack()
    trace = contexts.enter_context(tracing(device))
    if device == "cuda":
        sleep(SETTLING_SECONDS[1])
    contexts.enter_context(_marking(step_seconds))

    def stop(calls: int) -> list[dict[str, Any]]:
        contexts.close()
        trace.require_all_kernels()
        return trace.op_times(calls)

    return stop


@contextmanager
def _marking(call_seconds: float) -> Iterator[None]:
    is_brief = compiler.graph_count() and call_seconds < MIN_MARKED_COMPILED_SECONDS
    with compile_log.marking_kernels(), nullcontext() if is_brief else call_sites.marking():
        yield


@contextmanager
def tracing(device: str) -> Iterator[Trace]:
    """Run the profiler. The trace gets its events when the context ends."""
    trace = Trace()
    with _new_profiler(device) as profiler:
        yield trace
    for event in profiler.events() if device == "cuda" else profiler.function_events:
        if event.device_type.name == "CPU":
            trace.host_events.append(event)
        elif not getattr(event, "is_user_annotation", False):
            trace.device_events.append(event)


def _new_profiler(device: str) -> Any:
    if device == "cuda":
        kinds = torch.profiler.ProfilerActivity
        return torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA], record_shapes=True)
    # This is the same profiler without its wrapper, which spends seconds importing the compiler.
    return torch.autograd.profiler.profile(record_shapes=True, use_kineto=True)
