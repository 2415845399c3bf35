"""The events from one run of torch's profiler, and the time of each op and kernel in them."""

from __future__ import annotations

import re
from typing import Any, Iterator

import torch

from torchtrend.worker.probe import call_sites, compiled_parts
from torchtrend.worker.probe.compile_log import KERNEL_MARK

CALLS_MARK = "torchtrend::calls"  # the name of the event around the calls that count
BACKWARD_PREFIX = "autograd::engine"
RUNTIME_CALL = re.compile(r"cu(da)?[A-Z]")
KERNEL_LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel")
GRAPH_LAUNCH, GRAPH = re.compile(r"cu(da)?GraphLaunch"), "CUDA graph"
# NCCL's kernels belong to this event, within the op (torch/csrc/distributed/c10d/ParamCommsUtils).
COLLECTIVE_DETAILS = "record_param_comms"
CACHE_LOOKUP = "TorchDynamo Cache Lookup"
COMPILED_WRAPPER = re.compile(
    r"^Torch-Compiled Region|CompiledFunction|Call CompiledFxGraph|^AOTDispatcher |^Pregraph "
)
RANDOM_OP = re.compile(
    r"aten::_?(rand|normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy|poisson"
    r"|log_normal|binomial|native_dropout|fused_dropout|standard_gamma|sample_dirichlet|rrelu)"
)
# CUPTI's records of its own work. Some releases give each a copy of the kernels of the op around
# it (pytorch#193924).
PROFILER_OVERHEAD = {
    *("Activity Buffer Request", "Buffer Flush", "Command Buffer Full", "Driver Compiler"),
    *("Instrumentation", "Lazy Function Loading", "Resource", "Runtime Triggered Module Loading"),
    *("UVM Activity Init", "Unknown", "Unrecognized"),
}


class Trace:
    def __init__(self) -> None:
        self.host_events: list[Any] = []  # an op's event lists the kernels that it launched
        self.device_events: list[Any] = []  # a kernel's event has the id of its launch
        self.preempted_share = 0.0
        self._span: Any = None

    def keep_marked_calls(self) -> None:
        """Drop the host's events that lie outside the event named CALLS_MARK."""
        self._span = next(event for event in self.host_events if event.name == CALLS_MARK)
        start, end = self._span.time_range.start, self._span.time_range.end
        self.host_events = [
            event
            for event in self.host_events
            if event.name != CALLS_MARK and start <= event.time_range.start <= end
        ]

    def seconds_outside_ops(self) -> float:
        """Return the time that the marked calls spent between ops, on their own thread."""
        thread, span = self._span.thread, self._span.time_range
        inside = sum(e.self_cpu_time_total for e in self.host_events if e.thread == thread)
        return float(span.end - span.start - inside) / 1e6

    def lost_kernels(self) -> int:
        """Count the launches whose kernel the profiler has missed (pytorch#192021)."""
        kernel_ids = {event.id for event in self.device_events}
        return sum(e.id not in kernel_ids for e in self.host_events if KERNEL_LAUNCH.match(e.name))

    def require_all_kernels(self) -> None:
        """Raise if a kernel is missing, since its op would seem to take no time."""
        if count := self.lost_kernels():
            raise RuntimeError(f"torch's profiler lost {count} of the CUDA kernels")

    def kernel_seconds(self) -> float | None:
        """Return the time of all kernels and copies, or None if there are none or one was lost."""
        ids = {event.id for event in self.host_events if RUNTIME_CALL.match(event.name)}
        spans = (event.time_range for event in self.device_events if event.id in ids)
        seconds = sum(span.end - span.start for span in spans) / 1e6
        return None if self.lost_kernels() else seconds or None

    def draws_random_numbers(self) -> bool:
        return any(RANDOM_OP.match(event.name) for event in self.host_events)

    def op_times(self, calls: int) -> list[dict[str, Any]]:
        """Return each op's own time in one of the calls, by input shapes and call site."""
        rows: dict[tuple[object, ...], dict[str, Any]] = {}
        for event, (source, module), backward in _with_call_sites(self.host_events):
            part = _compiled_part(event)
            name, kernels = part or _op_name(event), [(k.name, k.duration) for k in event.kernels]
            if GRAPH_LAUNCH.match(name) and not any(e.kernels for e in with_parents(event)):
                name, kernels = GRAPH, self._kernels_of_launch(event)
            # A call of the CUDA runtime is a launch, or a wait for work that other ops own.
            if RUNTIME_CALL.match(name) or name in PROFILER_OVERHEAD:
                continue
            is_part = name == part
            site = {"source": source, "module": module, "backward": backward}
            key = {
                "op": name,
                "shapes": _compiled_detail(event, name) if is_part else input_shapes(event),
                "inside": None if is_part else _outer_op(event, name),
                **site,
            }
            row = rows.setdefault(
                tuple(key.values()), {**key, "calls": 0, "host_seconds": 0.0, "kernels": {}}
            )
            row["calls"] += 0 if event.name == COLLECTIVE_DETAILS else 1 / calls
            row["host_seconds"] += event.self_cpu_time_total / 1e6 / calls
            for kernel, microseconds in kernels:
                seconds = row["kernels"].get(kernel[:200], 0.0) + microseconds / 1e6 / calls
                row["kernels"][kernel[:200]] = seconds
        return list(rows.values())

    def _kernels_of_launch(self, launch: Any) -> list[tuple[str, float]]:
        """Return a graph's kernels with their microseconds. No op runs when it is replayed."""
        kernels = (event for event in self.device_events if event.id == launch.id)
        return [(k.name, k.time_range.end - k.time_range.start) for k in kernels]


def input_shapes(event: Any) -> str:
    return ", ".join(str(shape) for shape in event.input_shapes or () if shape)[:200]


def with_parents(event: Any) -> Iterator[Any]:
    """Yield an event, and then those around it from the inside out."""
    while event is not None:
        yield event
        event = event.cpu_parent


def _with_call_sites(events: list[Any]) -> Iterator[tuple[Any, call_sites.CallSite, bool]]:
    """Yield each op with its call site, and whether that is the site of its forward op.

    Autograd numbers its nodes. Of the forward ops that show a number, the last made that node.
    """
    last_marks: dict[int, tuple[float, call_sites.CallSite]] = {}  # by thread, with their times
    forward_sites: dict[tuple[int, int], call_sites.CallSite] = {}  # by thread and node number
    for event in sorted(events, key=lambda e: (e.time_range.start, not call_sites.is_mark(e.name))):
        if call_sites.is_mark(event.name):
            last_marks[event.thread] = event.time_range.start, call_sites.read_mark(event.name)
            continue
        marked_at, site = last_marks.get(event.thread, (-1.0, call_sites.UNKNOWN))
        node = next((e for e in with_parents(event) if e.name.startswith(BACKWARD_PREFIX)), None)
        forward_site = None
        if node is None:
            forward_sites[event.thread, event.sequence_nr] = site
        elif marked_at < node.time_range.start and node.sequence_nr >= 0:
            forward_site = forward_sites.get((node.fwd_thread, node.sequence_nr))
        yield event, forward_site or site, forward_site is not None


def _compiled_part(event: Any) -> str | None:
    """Return the part of torch.compile's work that an event belongs to, unless it is an op."""
    if any(parent.name == compiled_parts.COMPILING for parent in with_parents(event)):
        return compiled_parts.COMPILING
    return _part_named(event.name)


def _part_named(name: str) -> str | None:
    if name.startswith(KERNEL_MARK):
        return compiled_parts.KERNELS
    if name == CACHE_LOOKUP:  # up to 2.1 it goes on until the function returns
        return compiled_parts.WRAPPERS if torch.__version__ < "2.2" else compiled_parts.GUARDS
    return compiled_parts.WRAPPERS if COMPILED_WRAPPER.search(name) else None


def _compiled_detail(event: Any, part: str) -> str:
    return str(event.name)[len(KERNEL_MARK) :] if part == compiled_parts.KERNELS else ""


def _op_name(event: Any) -> str:
    parents = with_parents(event) if event.name == COLLECTIVE_DETAILS else ()
    return str(next((parent for parent in parents if "c10d" in parent.name), event).name)


def _outer_op(event: Any, own_name: str) -> str | None:
    """Return the op around this one that the user's code, or the autograd engine, called."""
    names = (parent.name for parent in with_parents(event) if not _part_named(parent.name))
    ops = [name for name in names if name != CALLS_MARK and not name.startswith(BACKWARD_PREFIX)]
    return ops[-1] if ops and ops[-1] not in (event.name, own_name) else None
