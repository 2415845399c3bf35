"""Recording code that we do not call ourselves: its profile, or the calls of one op."""

from __future__ import annotations

import math
from typing import Any, Callable

from torchtrend.worker.probe import compiler, profiles

Stop = Callable[[int], Any]  # takes the number of calls that were made, and returns the recording


def start(device: str, order: dict[str, Any]) -> Stop | None:
    """Start the recording that the worker's order asks for, if any, and return how to stop it."""
    if op_and_shapes := order.get("calls_of"):
        if compiler.graph_count():  # under a dispatch mode, compiled code runs other ops than usual
            return lambda calls: []
        from torchtrend.worker.probe import op_recorder  # torch has dispatch modes from 1.13

        return op_recorder.start_recording(device, **op_and_shapes)
    step_seconds = order.get("step_seconds", math.inf)
    return profiles.start_recording(device, step_seconds) if order.get("profile") else None
