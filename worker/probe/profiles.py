"""What torch's profiler sees of a call."""

from __future__ import annotations

import re
from typing import Any, Callable

import torch

from torchtrend.worker.probe.clocks import Call, Clock

FIRST_RELEASE = (1, 13)
MARK = "torchtrend::calls"
RANDOM_OP = re.compile(
    r"aten::_?(rand|normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy|poisson"
    r"|log_normal|binomial|native_dropout|fused_dropout|standard_gamma|sample_dirichlet|rrelu)"
)
RUNTIME_CALL = re.compile(r"cu(da)?[A-Z]")


def available() -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2]) >= FIRST_RELEASE


def events(call: Call, calls: int, clock: Clock, device: str) -> list[Any]:
    """The host's events during the calls. Each op's event lists the kernels that it launched."""
    clock.drain()
    with _profiler(device) as profiler:
        call()  # the profiler's own start leaves the caches cold
        clock.drain()
        with torch.profiler.record_function(MARK):
            for _ in range(calls):
                call()
        clock.drain()
    on_host = _on_host(profiler, device)
    span = next(event.time_range for event in on_host if event.name == MARK)
    return [e for e in on_host if e.name != MARK and span.start <= e.time_range.start <= span.end]


def record(device: str) -> Callable[[int], list[dict[str, Any]]]:
    """For code that we do not call. Gives a function that ends it, after so many calls."""
    running = _profiler(device)
    profiler = running.__enter__()

    def end(calls: int) -> list[dict[str, Any]]:
        running.__exit__(None, None, None)
        return ops(_on_host(profiler, device), calls)

    return end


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
    """Time per call in each op itself, by input shapes."""
    rows: dict[tuple[str, str, str | None], dict[str, Any]] = {}
    for event in seen:
        if RUNTIME_CALL.match(event.name):  # a launch, or a wait for work that other ops own
            continue
        shapes = ", ".join(str(shape) for shape in event.input_shapes or () if shape)[:200]
        key = {"op": event.name, "shapes": shapes, "inside": _outermost(event)}
        row = rows.setdefault(
            (event.name, shapes, key["inside"]),
            {**key, "calls": 0, "host_seconds": 0.0, "kernels": {}},
        )
        row["calls"] += 1 / calls
        row["host_seconds"] += event.self_cpu_time_total / 1e6 / calls
        for kernel in event.kernels:
            name = kernel.name[:200]
            row["kernels"][name] = row["kernels"].get(name, 0.0) + kernel.duration / 1e6 / calls
    return list(rows.values())


def _outermost(event: Any) -> str | None:
    """The op that the user's code, or the autograd engine, called."""
    found, parent = None, event.cpu_parent
    while parent is not None:
        if parent.name != MARK and not parent.name.startswith("autograd::engine"):
            found = parent.name
        parent = parent.cpu_parent
    return None if found == event.name else found


def draws_random_numbers(seen: list[Any]) -> bool:
    return any(RANDOM_OP.match(event.name) for event in seen)
