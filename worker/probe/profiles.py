"""What torch's profiler sees of a call."""

from __future__ import annotations

import re
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from time import monotonic, sleep
from typing import Any, Callable, ContextManager, Iterator

import torch

from torchtrend.worker.probe import kernels, places
from torchtrend.worker.probe.clocks import Absence, Call, Clock

FIRST_RELEASE = (1, 13)
MARK, BACKWARD = "torchtrend::calls", "autograd::engine"
DISTURBED_SHARE, RETAKING_SECONDS = 0.05, 0.2
RANDOM_OP = re.compile(
    r"aten::_?(rand|normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy|poisson"
    r"|log_normal|binomial|native_dropout|fused_dropout|standard_gamma|sample_dirichlet|rrelu)"
)
# Kernels get lost at the start of a profile, so on CUDA each further try waits longer there.
SETTLING_SECONDS = (0.0, 0.05, 0.5)


def available() -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2]) >= FIRST_RELEASE


def events(call: Call, calls: int, clock: Clock, device: str) -> list[Any]:
    """The host's events during the calls. Each op's event lists the kernels that it launched."""
    return _during(call, calls, clock, device, nullcontext)[1]


def with_kernel_seconds(call: Call, clock: Clock) -> tuple[list[Any], float | None]:
    """The events of one call on CUDA, and the time of its kernels if none was lost."""
    _, seen, on_device = _during(call, 1, clock, "cuda", nullcontext)
    return seen, None if kernels.lost(seen, on_device) else kernels.seconds(seen, on_device) or None


def profile(call: Call, calls: int, clock: Clock, device: str) -> dict[str, Any]:
    """The ops with their places, and the time of a call that was outside them.

    Time for which the core was taken away would be charged to some op, so that is tried again.
    """
    deadline = monotonic() + RETAKING_SECONDS
    while True:
        absence = Absence()
        span, seen, on_device = _during(call, calls, clock, device, partial(_marked, absence))
        _require_all(seen, on_device)
        if absence.share < DISTURBED_SHARE or monotonic() > deadline:
            break
    inside = sum(event.self_cpu_time_total for event in seen if event.thread == span.thread)
    outside = span.time_range.end - span.time_range.start - inside
    return {"ops": ops(seen, calls), "outside_seconds": outside / 1e6 / calls}


def record(device: str) -> Callable[[int], list[dict[str, Any]]]:
    """For code that we do not call. Gives a function that ends it, after so many calls."""
    running = ExitStack()
    on_device: list[Any] = []
    seen = running.enter_context(profiling(device, on_device))
    if device == "cuda":
        sleep(SETTLING_SECONDS[1])
    running.enter_context(places.marked())

    def end(calls: int) -> list[dict[str, Any]]:
        running.close()
        _require_all(seen, on_device)
        return ops(seen, calls)

    return end


@contextmanager
def profiling(device: str, on_device: list[Any] | None = None) -> Iterator[list[Any]]:
    """The list holds the host's events once the context has ended, and `on_device` the others."""
    seen: list[Any] = []
    with _profiler(device) as profiler:
        yield seen
    for event in profiler.events() if device == "cuda" else profiler.function_events:
        if event.device_type.name == "CPU":
            seen.append(event)
        elif on_device is not None and not getattr(event, "is_user_annotation", False):
            on_device.append(event)


def _require_all(seen: list[Any], on_device: list[Any]) -> None:
    """Or an op whose kernel is missing would seem to take no time, and be blamed or spared."""
    if lost := kernels.lost(seen, on_device):
        raise RuntimeError(f"torch's profiler lost {lost} of the CUDA kernels")


@contextmanager
def _marked(absence: Absence) -> Iterator[None]:
    with places.marked():
        absence.start()
        yield
        absence.stop()


def _during(
    call: Call, calls: int, clock: Clock, device: str, around: Callable[[], ContextManager[None]]
) -> tuple[Any, list[Any], list[Any]]:
    """The event that spans the calls, the host's events within it, and all of the device's."""
    for settling in SETTLING_SECONDS:
        on_device: list[Any] = []
        clock.drain()
        with profiling(device, on_device) as on_host:
            if settling:
                sleep(settling)
            call()  # the profiler's own start leaves the caches cold
            clock.drain()
            with torch.profiler.record_function(MARK), around():
                for _ in range(calls):
                    call()
            clock.drain()
        span = next(event for event in on_host if event.name == MARK)
        start, end = span.time_range.start, span.time_range.end
        seen = [e for e in on_host if e.name != MARK and start <= e.time_range.start <= end]
        if not kernels.lost(seen, on_device):
            break
    return span, seen, on_device


def _profiler(device: str) -> Any:
    if device == "cuda":
        kinds = torch.profiler.ProfilerActivity
        return torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA], record_shapes=True)
    # The same profiler below its wrapper, which spends seconds importing the compiler.
    return torch.autograd.profiler.profile(record_shapes=True, use_kineto=True)


def ops(seen: list[Any], calls: int) -> list[dict[str, Any]]:
    """Time per call in each op itself, by input shapes and place."""
    rows: dict[tuple[object, ...], dict[str, Any]] = {}
    for event, (source, module), backward in _placed(seen):
        if not kernels.is_op(event):
            continue
        key = {"op": event.name, "shapes": shapes(event), "inside": _outermost(event)}
        key.update(source=source, module=module, backward=backward)
        row = rows.setdefault(
            tuple(key.values()), {**key, "calls": 0, "host_seconds": 0.0, "kernels": {}}
        )
        row["calls"] += 1 / calls
        row["host_seconds"] += event.self_cpu_time_total / 1e6 / calls
        for kernel in event.kernels:
            name = kernel.name[:200]
            row["kernels"][name] = row["kernels"].get(name, 0.0) + kernel.duration / 1e6 / calls
    return list(rows.values())


def shapes(event: Any) -> str:
    return ", ".join(str(shape) for shape in event.input_shapes or () if shape)[:200]


def lineage(event: Any) -> Iterator[Any]:
    """The event, and then those around it."""
    while event is not None:
        yield event
        event = event.cpu_parent


def _placed(seen: list[Any]) -> Iterator[tuple[Any, places.Place, bool]]:
    """Each op with its place, and whether that is the place of its forward op.

    Autograd numbers its nodes. Of the forward ops that show a number, the last made that node.
    """
    marks: dict[int, tuple[float, places.Place]] = {}  # by thread: the last, with its time
    forward: dict[tuple[int, int], places.Place] = {}  # by thread and number
    for event in sorted(
        seen, key=lambda e: (e.time_range.start, not e.name.startswith(places.MARK))
    ):
        if event.name.startswith(places.MARK):
            marks[event.thread] = event.time_range.start, places.place_of(event.name)
            continue
        marked_at, place = marks.get(event.thread, (-1.0, places.NOWHERE))
        node = next((one for one in lineage(event) if one.name.startswith(BACKWARD)), None)
        if node is None:
            forward[event.thread, event.sequence_nr] = place
        elif marked_at < node.time_range.start and node.sequence_nr >= 0:
            origin = forward.get((node.fwd_thread, node.sequence_nr))
            yield event, origin or place, origin is not None
            continue
        yield event, place, False


def _outermost(event: Any) -> str | None:
    """The op that the user's code, or the autograd engine, called."""
    around = [e.name for e in lineage(event) if e.name != MARK and not e.name.startswith(BACKWARD)]
    found = around[-1] if around else None
    return None if found == event.name else found


def draws_random_numbers(seen: list[Any]) -> bool:
    return any(RANDOM_OP.match(event.name) for event in seen)
