"""What torch's profiler sees of a call."""

from __future__ import annotations

import re
from contextlib import ExitStack, contextmanager, nullcontext
from time import monotonic
from typing import Any, Callable, ContextManager, Iterator

import torch

from torchtrend.worker.probe import places
from torchtrend.worker.probe.clocks import Absence, Call, Clock

FIRST_RELEASE = (1, 13)
MARK, BACKWARD = "torchtrend::calls", "autograd::engine"
DISTURBED_SHARE, RETAKING_SECONDS = 0.05, 0.2
RANDOM_OP = re.compile(
    r"aten::_?(rand|normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy|poisson"
    r"|log_normal|binomial|native_dropout|fused_dropout|standard_gamma|sample_dirichlet|rrelu)"
)
RUNTIME_CALL = re.compile(r"cu(da)?[A-Z]")


def available() -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2]) >= FIRST_RELEASE


def events(call: Call, calls: int, clock: Clock, device: str) -> list[Any]:
    """The host's events during the calls. Each op's event lists the kernels that it launched."""
    return _during(call, calls, clock, device, nullcontext())[1]


def profile(call: Call, calls: int, clock: Clock, device: str) -> dict[str, Any]:
    """The ops with their places, and the time of a call that was outside them.

    Time for which the core was taken away would be charged to some op, so that is tried again.
    """
    deadline = monotonic() + RETAKING_SECONDS
    while True:
        absence = Absence()
        span, seen = _during(call, calls, clock, device, _marked(absence))
        if absence.share < DISTURBED_SHARE or monotonic() > deadline:
            break
    inside = sum(event.self_cpu_time_total for event in seen if event.thread == span.thread)
    outside = span.time_range.end - span.time_range.start - inside
    return {"ops": ops(seen, calls), "outside_seconds": outside / 1e6 / calls}


def record(device: str) -> Callable[[int], list[dict[str, Any]]]:
    """For code that we do not call. Gives a function that ends it, after so many calls."""
    running = ExitStack()
    seen = running.enter_context(profiling(device))
    running.enter_context(places.marked())

    def end(calls: int) -> list[dict[str, Any]]:
        running.close()
        return ops(seen, calls)

    return end


@contextmanager
def profiling(device: str) -> Iterator[list[Any]]:
    """The list holds the host's events once the context has ended."""
    seen: list[Any] = []
    with _profiler(device) as profiler:
        yield seen
    seen += _on_host(profiler, device)


@contextmanager
def _marked(absence: Absence) -> Iterator[None]:
    with places.marked():
        absence.start()
        yield
        absence.stop()


def _during(
    call: Call, calls: int, clock: Clock, device: str, around: ContextManager[None]
) -> tuple[Any, list[Any]]:
    clock.drain()
    with profiling(device) as on_host:
        call()  # the profiler's own start leaves the caches cold
        clock.drain()
        with torch.profiler.record_function(MARK), around:
            for _ in range(calls):
                call()
        clock.drain()
    span = next(event for event in on_host if event.name == MARK)
    start, end = span.time_range.start, span.time_range.end
    return span, [e for e in on_host if e.name != MARK and start <= e.time_range.start <= end]


def _on_host(profiler: Any, device: str) -> list[Any]:
    seen = profiler.events() if device == "cuda" else profiler.function_events
    return [event for event in seen if event.device_type.name == "CPU"]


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
        if RUNTIME_CALL.match(event.name):  # a launch, or a wait for work that other ops own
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
