"""What is recorded of code that we do not call ourselves: its profile, or the calls of one op."""

from __future__ import annotations

from typing import Any, Callable

from torchtrend.worker.probe import profiles
from torchtrend.worker.probe.stage import graphs

End = Callable[[int], Any]  # hears how many calls were made, and gives what was recorded


def start(device: str, order: dict[str, Any]) -> End | None:
    """None where the order asks for neither."""
    if wanted := order.get("calls_of"):
        if graphs():  # under a dispatch mode, compiled code runs other ops than those timed
            return lambda calls: []
        from torchtrend.worker.probe import op_calls  # torch has dispatch modes from 1.13

        return op_calls.record(device, **wanted)
    return profiles.record(device) if order.get("profile") else None
