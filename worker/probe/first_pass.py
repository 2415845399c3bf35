"""The first pass over a case: its first call, its result, its memory and its syncs."""

from __future__ import annotations

import warnings
from collections import Counter
from time import perf_counter
from typing import Any, Callable

import torch

from torchtrend.worker.probe import digest, heap, profiles, syncs
from torchtrend.worker.probe.clocks import Call, Clock
from torchtrend.worker.probe.stage import Stage


def first_pass(
    stage: Stage, clock: Clock, case: dict[str, Any], variant: str | None, second_look: bool
) -> dict[str, Any]:
    """On a set-up of its own, so that training state is the same for each build and variant."""
    cuda = stage.device == "cuda"
    resident = heap.restart_peak()
    if cuda:
        torch.cuda.reset_peak_memory_stats()
    stage.seed()
    seeded = digest.generator_states(stage.device)
    stage.set_up(**case)
    if variant is None and None not in stage.calls:
        return {"variants": list(stage.calls)}

    with stage.turn(variant) as call:
        inputs, input_bytes = _if_possible(digest.inputs, call) or ([], 0)
        prepared = digest.generator_states(stage.device)
        clock.drain()
        start = perf_counter()
        result = call()
        clock.drain()
        first_call_seconds = perf_counter() - start
        unstable = digest.generator_states(stage.device) != prepared
        outputs = _if_possible(digest.outputs, result) or []
        del result
        figures = {
            "first_call_seconds": first_call_seconds,
            "input_bytes": input_bytes,
            "needs_host_bytes": heap.peak_since(resident) or 0,
            "needs_device_bytes": torch.cuda.max_memory_reserved() if cuda else 0,
            "peak_bytes": _device_peak(call) if cuda else _host_peak(call),
            "syncs": _syncs(call, clock) if cuda else None,
        }
        if second_look and profiles.available():  # a generator of the call's own shows only here
            seen = _if_possible(profiles.events, call, 1, clock, stage.device) or []
            unstable = unstable or profiles.draws_random_numbers(seen)
    return {
        "survey": figures,
        "digest": {
            "outputs": outputs,
            "inputs": inputs,
            "random_inputs": prepared != seeded,
            "unstable": unstable,
        },
    }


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


def _syncs(call: Call, clock: Clock) -> list[dict[str, Any]] | None:
    detector = hasattr(torch.cuda, "set_sync_debug_mode")
    lines = syncs.by_line(call) if detector else Counter()
    seen = _if_possible(profiles.events, call, 1, clock, "cuda")
    return syncs.with_unplaced(lines, seen or []) if detector or seen else None
