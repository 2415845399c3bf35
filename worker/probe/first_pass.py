"""The first pass over a case: its first call, its result, its memory and its syncs."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from functools import lru_cache
from time import monotonic, perf_counter
from typing import Any, Callable

import torch

from torchtrend.worker.probe import digest, heap, imports, memory, profiles, syncs
from torchtrend.worker.probe.clocks import Call, Clock
from torchtrend.worker.probe.meter import Meter
from torchtrend.worker.probe.stage import Stage, graphs

SLOW_IMPORT_SECONDS, LARGE_IMPORT_BYTES = 0.01, 2**20  # lesser ones are not worth naming


def first_pass(
    stage: Stage,
    clock: Clock,
    case: dict[str, Any],
    variant: str | None,
    second_look: bool,
    watched: bool,
) -> dict[str, Any]:
    """On a set-up of its own, so that training state is the same for each build and variant.

    A case that is to be `watched` also gets the first figures of its trial.
    """
    cuda = stage.device == "cuda"
    unloaded = heap.restart_peak()
    stage.load(case["source"])
    _make_shared_tables(stage.device, "torchtrend.workloads._inputs" in sys.modules)
    meter = Meter(stage.device, unloaded, watched)
    imports.sizes.clear()
    modules, started = len(sys.modules), monotonic()
    stage.seed()
    seeded = digest.generator_states(stage.device)
    stage.set_up(**case)
    set_up_seconds = monotonic() - started
    if variant is None and None not in stage.calls:
        return {"variants": list(stage.calls)}

    with stage.turn(variant) as call:
        with meter.paused():
            inputs, input_bytes = _if_possible(digest.inputs, call) or ([], 0)
        prepared, compiled = digest.generator_states(stage.device), graphs()
        imports.seconds.clear()
        clock.drain()
        start = perf_counter()
        result = call()
        clock.drain()
        figures: dict[str, Any] = {
            "first_call_seconds": perf_counter() - start,
            "input_bytes": input_bytes,
            "imports": {name: s for name, s in imports.seconds.items() if s >= SLOW_IMPORT_SECONDS},
            "import_bytes": {
                name: n for name, n in imports.sizes.items() if n >= LARGE_IMPORT_BYTES
            },
            "graphs": max(0, graphs() - compiled),
        }
        imported, compiled = len(sys.modules) > modules, graphs()
        unstable = digest.generator_states(stage.device) != prepared
        with meter.paused():
            outputs = _if_possible(digest.outputs, result) or []
            del result
        figures["needs_host_bytes"] = meter.resident
        figures["needs_device_bytes"] = meter.reserved
        after_one = meter.read()
        children = memory.children_so_far()
        figures["peak_bytes"] = _device_peak(call) if cuda else _host_peak(call)
        meter.note()
        figures["recompilations"] = max(0, graphs() - compiled)
        trial = {
            "in_use": [meter.at_start, after_one, meter.read()],
            "peak": meter.peak,
            "set_up_seconds": set_up_seconds,
            "imported": imported,
            "has_children": bool(children[1]) or memory.children_so_far() != children,
        }
        if second_look and profiles.available():  # a generator of the call's own shows only here
            seen = _if_possible(profiles.events, call, 1, clock, stage.device) or []
            unstable = unstable or profiles.draws_random_numbers(seen)
    return {
        "survey": figures,
        "trial": trial,
        "digest": {
            "outputs": outputs,
            "inputs": inputs,
            "random_inputs": prepared != seeded,
            "unstable": unstable,
        },
    }


@lru_cache(maxsize=None)
def _make_shared_tables(device: str, built_in: bool) -> None:
    """Ours, which would count as the cost of whichever case came first."""
    _if_possible(lambda: digest.outputs(torch.ones(2, device=device)))
    if built_in:
        _if_possible(sys.modules["torchtrend.workloads._inputs"].uniform, (1,), device)


def _if_possible(function: Callable[..., Any], *arguments: Any) -> Any:
    """An exotic tensor that cannot be read leaves the result unchecked; the case is still timed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*arguments)
    except Exception:
        return None


def _host_peak(call: Call) -> int | None:
    resident = heap.restart_peak()
    call()
    return heap.peak_since(resident)


def _device_peak(call: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def on_device(call: Call, clock: Clock) -> dict[str, Any]:
    """Where a call waits for the device, and how long its kernels take. None where not known."""
    detector = hasattr(torch.cuda, "set_sync_debug_mode")
    lines = syncs.by_line(call) if detector else Counter()
    seen, seconds = _if_possible(profiles.with_kernel_seconds, call, clock) or ([], None)
    return {
        "syncs": syncs.with_unplaced(lines, seen) if detector or seen else None,
        "kernel_seconds": seconds,
    }
