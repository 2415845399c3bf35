"""A program's ranks: the step of the slowest, and the port and the time-outs of their group."""

from __future__ import annotations

import os
from datetime import timedelta
from time import sleep
from typing import Any

from torchtrend.worker.probe.program import channel

# A rank that makes no step for so long, and for so many times the leader's last block, has other
# work or is itself waiting for the leader.
PATIENCE_SECONDS, PATIENCE_BLOCKS = 1.0, 3
POLL_SECONDS = 1e-4
LONG_TIMEOUT = timedelta(days=1)  # the worker's own limit ends a run that hangs


def report_steps(rank: int, steps: float) -> None:
    """Tell the leader how many steps a later rank has made."""
    if rank < channel.MAX_RANKS:
        channel.shared()[channel.STEPS_BY_RANK + rank] = float(steps)


class Stragglers:
    """Has the leader wait until all ranks have made its steps, so that it times the slowest.

    Ranks that meet in a collective at each step are there already. None waits for the leader.
    """

    def __init__(self, world_size: int) -> None:
        last = channel.STEPS_BY_RANK + min(world_size, channel.MAX_RANKS)
        self._counts = channel.shared()[channel.STEPS_BY_RANK + 1 : last]
        self.seconds = 0.0  # for which it has waited in all

    def wait(self, steps: int, block_seconds: float) -> float:
        """Return the seconds that were waited in vain. After that it never waits again."""
        patience = max(PATIENCE_SECONDS, PATIENCE_BLOCKS * block_seconds)
        started = moved_at = channel.clock()
        slowest = min(self._counts, default=steps)
        while slowest < steps:
            sleep(POLL_SECONDS)
            if (count := min(self._counts)) != slowest:
                slowest, moved_at = count, channel.clock()
            elif channel.clock() - moved_at > patience:
                self._counts = ()
                return channel.clock() - started
        self.seconds += channel.clock() - started
        return 0.0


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

    Time-outs go by the wall clock (`WorkNCCL::checkTimeout` in ProcessGroupNCCL.cpp), and every
    group gets its own through this one function of torch/distributed/distributed_c10d.py.
    """
    new_group = getattr(c10d, "_new_process_group_helper", None)

    def new_patient_group(*arguments: Any, **options: Any) -> Any:
        if options.get("timeout"):
            options["timeout"] = max(options["timeout"], LONG_TIMEOUT)
        return new_group and new_group(*arguments, **options)

    c10d._new_process_group_helper = new_patient_group
