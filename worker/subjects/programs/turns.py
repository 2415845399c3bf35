"""Several builds' runs of one command, taking turns so that the machine's noise hits them alike.

They take turns at the ends of steps. Before the first step, after the last and within a long one
they take slices of time.
"""

import math
import random
from collections.abc import Collection
from dataclasses import dataclass

from torchtrend.worker.subjects.programs.run import Run

# Long enough for caches to refill and for a card to fill its queue, and shorter than most noise.
TURN_SECONDS = {"cpu": 0.025, "cuda": 0.25}
SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class Pace:
    steps: int = 1  # in a turn
    turns: float = math.inf  # after which the program is stopped
    on_cuda: bool = False  # kernels run on while their process is stopped, so it gets no slices


def take_turns(runs: Collection[Run], pace: Pace) -> None:
    """Advance the runs in turns until they end, one fails, or the pace's turns are done."""
    advance_to_gates(runs, SLICE_SECONDS)
    while waiting := [run for run in runs if run.gate and not run.ended]:
        for run in waiting:
            run.turn_ends.append(run.seconds)
            run.order(steps=pace.steps)
        if any(len(run.turn_ends) > pace.turns or run.failure for run in runs):
            return
        advance_to_gates(waiting, math.inf if pace.on_cuda else SLICE_SECONDS)


def advance_to_gates(runs: Collection[Run], slice_seconds: float = math.inf) -> None:
    """Advance each run to its next gate or its end. The one that has had least time goes next."""
    started = {run: run.seconds for run in random.sample(list(runs), len(runs))}
    while active := [run for run in started if not run.gate and not run.ended]:
        run = min(active, key=lambda run: run.seconds - started[run])
        run.advance(slice_seconds if len(active) > 1 else math.inf)
        if run.failure:
            return
