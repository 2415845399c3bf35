"""What torch's profiler sees of a call."""

from __future__ import annotations

import re
from typing import Any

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
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device == "cuda":
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    clock.drain()
    with _profiler(activities) as profiler:
        call()  # the profiler's own start leaves the caches cold
        clock.drain()
        with torch.profiler.record_function(MARK):
            for _ in range(calls):
                call()
        clock.drain()
    seen = profiler.events() if device == "cuda" else profiler.function_events
    on_host = [event for event in seen if event.device_type.name == "CPU"]
    span = next(event.time_range for event in on_host if event.name == MARK)
    return [e for e in on_host if e.name != MARK and span.start <= e.time_range.start <= span.end]


def _profiler(activities: list[Any]) -> Any:
    if len(activities) > 1:
        return torch.profiler.profile(activities=activities, record_shapes=True)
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
