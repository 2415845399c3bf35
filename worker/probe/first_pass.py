"""The first pass over a case: the time of its first call, its result and its memory."""

from __future__ import annotations

import sys
from functools import lru_cache
from time import monotonic, perf_counter
from typing import Any

import torch

from torchtrend.worker.probe import (
    compile_log,
    compiler,
    digest,
    heap,
    imports,
    kernels,
    memory,
    nudges,
    profiles,
)
from torchtrend.worker.probe.clocks import Call, Clock
from torchtrend.worker.probe.failures import result_or_none
from torchtrend.worker.probe.memory_meter import MemoryMeter
from torchtrend.worker.probe.stage import Stage


def run_first_pass(
    stage: Stage,
    clock: Clock,
    case: dict[str, Any],
    variant: str | None,
    is_repeat: bool,
    exact_memory: bool,
) -> dict[str, Any]:
    """Set up a case afresh and call it twice. Without a `variant`, only list those that it has.

    A set-up of its own gives each build and variant the same training state. A repeat also
    profiles a call, which alone shows random numbers drawn from a generator of the case's own.
    """
    device, resident_bytes = stage.device, heap.reset_peak()
    stage.load(case["source"])
    _fill_shared_tables(device, "torchtrend.workloads._inputs" in sys.modules)
    meter = MemoryMeter(device, resident_bytes, exact_memory)
    imports.bytes_by_module.clear()
    module_count, set_up_start = len(sys.modules), monotonic()
    stage.seed()
    rng_before_set_up = digest.rng_states(device)
    stage.set_up(**case)
    set_up_seconds = monotonic() - set_up_start
    if variant is None and None not in stage.calls:
        return {"variants": list(stage.calls)}

    with stage.turn(variant) as call:
        with meter.pause():  # an exotic tensor leaves the result unchecked, and the case is timed
            inputs, input_bytes = result_or_none(digest.describe_inputs, call) or ([], 0)
        rng_after_set_up = digest.rng_states(device)
        result, survey = _time_first_call(call, clock)
        imported, graphs = len(sys.modules) > module_count, compiler.graph_count()
        compiles = result_or_none(compile_log.read)
        unstable = digest.rng_states(device) != rng_after_set_up
        with meter.pause():
            outputs = result_or_none(digest.describe_outputs, result) or []
            del result
        survey["input_bytes"] = input_bytes
        survey["needs_host_bytes"] = meter.needed_host_bytes
        survey["needs_device_bytes"] = meter.needed_device_bytes
        after_first_call, children = meter.read(), memory.children_snapshot()
        survey["peak_bytes"] = _peak_bytes_of_call(call, device)
        meter.update_peaks()
        survey["recompilations"] = max(0, compiler.graph_count() - graphs)
        trial = {
            "in_use": [meter.at_start, after_first_call, meter.read()],
            "peak": meter.peak,
            "set_up_seconds": set_up_seconds,
            "imported": imported,
            "has_children": bool(children[1]) or memory.children_snapshot() != children,
        }
        if is_repeat and profiles.is_available():
            trace = result_or_none(profiles.trace_calls, call, 1, clock, device)
            unstable = unstable or (trace is not None and trace.draws_random_numbers())
    return {
        "compiles": compiles,
        "survey": survey,
        "trial": trial,
        "digest": {
            "outputs": outputs,
            "inputs": inputs,
            "random_inputs": rng_after_set_up != rng_before_set_up,
            "unstable": unstable,
        },
    }


def call_with_a_nudge(stage: Stage, case: dict[str, Any], variant: str | None) -> dict[str, Any]:
    """Describe the first result again, with round-off of our own. The probe is then spoilt."""
    stage.load(case["source"])
    stage.seed()
    stage.set_up(**case)
    dtypes: list[str] = []
    with stage.turn(variant) as call:
        nudges.install(dtypes.append)
        nudges.nudge_in_place(filter(kernels.is_dense, digest.reachable_arrays(call)))
        result = call()
    nudges.stop()
    return {"outputs": digest.describe_outputs(result), "dtypes": dtypes}


def _time_first_call(call: Call, clock: Clock) -> tuple[object, dict[str, Any]]:
    """Return the call's result, and its time with the imports and graphs that may explain it."""
    graphs = compiler.graph_count()
    imports.seconds_by_module.clear()
    compile_log.forget_seconds()
    clock.synchronize()
    start = perf_counter()
    result = call()
    clock.synchronize()
    return result, {
        "first_call_seconds": perf_counter() - start,
        # Imports under 10 ms or 1 MiB are not worth naming.
        "imports": {name: s for name, s in imports.seconds_by_module.items() if s >= 0.01},
        "import_bytes": {name: n for name, n in imports.bytes_by_module.items() if n >= 2**20},
        "graphs": max(0, compiler.graph_count() - graphs),
    }


@lru_cache(maxsize=None)
def _fill_shared_tables(device: str, has_built_in_inputs: bool) -> None:
    """Build our own lookup tables now, or they would be charged to whichever case came first."""
    result_or_none(lambda: digest.describe_outputs(torch.ones(2, device=device)))
    if has_built_in_inputs:
        result_or_none(sys.modules["torchtrend.workloads._inputs"].uniform, (1,), device)


def _peak_bytes_of_call(call: Call, device: str) -> int | None:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated_bytes = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - allocated_bytes
    resident_bytes = heap.reset_peak()
    call()
    return heap.peak_above(resident_bytes)
