"""A program's ranks: the step of the slowest, and the port and the time-outs of their group."""

from __future__ import annotations

import functools
import os
from datetime import timedelta
from time import sleep
from typing import Any

from torchtrend.worker.probe.program import channel

# A rank that makes no step for so long, and for so many times the leader's last block, has other
# work or is itself waiting for the leader.
PATIENCE_SECONDS, PATIENCE_BLOCKS = 5.0, 3
POLL_SECONDS = 1e-4
VISIT_STEPS = 2**32  # more than a loop makes
LONG_TIMEOUT = timedelta(days=1)  # the worker's own limit ends a run that hangs
# The functions that make every group, each with the place of its argument `timeout`.
GROUP_MAKERS = {"_new_process_group_helper": 7, "split_group": 2}


class Ranks:
    """Has the leader wait until all ranks have made its steps, so that it times the slowest.

    Ranks that meet in a collective at each step are there already. None waits for the leader.
    Steps count within a visit to the main loop, since ranks may have epochs of different lengths.
    """

    def __init__(self) -> None:
        self.waited_seconds = 0.0
        self._visits = self._visit_start = 0
        self._met_at = 0.0
        self._has_given_up = False

    def on_loop(self, steps: int) -> None:
        """Hear that the main loop begins or is over, after so many steps in all."""
        self._visits += steps > self._visit_start
        self._visit_start = steps

    def report(self, rank: int, steps: int) -> None:
        if rank < channel.MAX_RANKS:
            channel.shared()[channel.STEPS_BY_RANK + rank] = self._position(steps)

    def wait(self, steps: int, world_size: int) -> float:
        """Return the seconds that were waited in vain. After that it never waits again."""
        positions = channel.shared()[channel.STEPS_BY_RANK :][1:world_size]
        started = moved_at = channel.clock()
        patience = max(PATIENCE_SECONDS, PATIENCE_BLOCKS * (started - self._met_at))
        slowest = min(positions)
        while slowest < self._position(steps) and not self._has_given_up:
            sleep(POLL_SECONDS)
            if (position := min(positions)) != slowest:
                slowest, moved_at = position, channel.clock()
            elif channel.clock() - moved_at > patience:
                self._has_given_up = True
                channel.send("lost_rank", rank=1 + positions.tolist().index(min(positions)))
                return channel.clock() - started
        self._met_at = channel.clock()
        self.waited_seconds += self._met_at - started
        return 0.0

    def _position(self, steps: int) -> float:
        return float(self._visits * VISIT_STEPS + steps - self._visit_start)


def redirect_port(rendezvous: Any, run_port: int) -> None:
    """Use this run's own port, since a fixed MASTER_PORT would join the ranks of two builds."""
    create_store = getattr(rendezvous, "_create_c10d_store", None)

    def create_on_run_port(hostname: str, port: int, *arguments: Any, **options: Any) -> Any:
        is_local = hostname in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
        if is_local and "TORCHELASTIC_RUN_ID" not in os.environ:  # torchrun has chosen its own
            port = run_port
        return create_store and create_store(hostname, port, *arguments, **options)

    rendezvous._create_c10d_store = create_on_run_port


def lengthen_timeouts(c10d: Any) -> None:
    """Keep a collective from timing out while we pause a rank, profile it or read its values.

    Time-outs go by the wall clock (`WorkNCCL::checkTimeout` in ProcessGroupNCCL.cpp), and are set
    where a group is made (torch/distributed/distributed_c10d.py).
    """

    def patient(make_group: Any, place: int) -> Any:
        @functools.wraps(make_group)
        def make_patient_group(*arguments: Any, **options: Any) -> Any:
            if len(arguments) > place:
                arguments = (*arguments[:place], LONG_TIMEOUT, *arguments[place + 1 :])
            else:
                options["timeout"] = LONG_TIMEOUT
            return make_group(*arguments, **options)

        return make_patient_group

    for name, place in GROUP_MAKERS.items():
        if hasattr(c10d, name):
            setattr(c10d, name, patient(getattr(c10d, name), place))
