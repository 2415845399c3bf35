"""How the builds take turns at a command.

They take turns at the ends of steps, so that the machine's noise hits them alike. Before the first
step, after the last and within a long one they take slices of time. Where a start-up needs only one
core, the builds go through that at once, and through Python's exit too. On a card there are no
slices, since kernels go on while their process is stopped.
"""

import math
import random
from collections.abc import Callable, Collection

from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.run import Run

SLICE_SECONDS = 0.05
WATCH_SECONDS = 0.05  # between two looks at each of the runs that go on at once


def take_turns(runs: Collection[Run], plan: Plan, before_turn: Callable[[], None]) -> None:
    """Advance the runs in turns until they end, or have made the steps after which they stop."""
    on_a_card = plan.device == "cuda"
    start(runs, plan, math.inf if on_a_card else SLICE_SECONDS)
    turn_steps = math.inf if on_a_card and len(runs) == 1 else plan.turn_steps
    slice_seconds = SLICE_SECONDS if plan.takes_slices else math.inf
    while waiting := [run for run in runs if run.is_between_steps]:
        if _is_spoilt(runs) or any(run.steps >= plan.stop_after for run in waiting):
            return
        for run in waiting:
            run.order(steps=min(turn_steps, plan.stop_after - run.steps))
        advance_to_gates(waiting, slice_seconds, before_turn)
    if not _is_spoilt(runs):
        advance_together(_released(runs, "exit"))


def start(runs: Collection[Run], plan: Plan, slice_seconds: float = math.inf) -> None:
    """Advance the runs to the end of their first steps. Until their loop, they may run at once."""
    if plan.start_gate:
        advance_together(runs)
        _released(runs, "start")
    advance_to_gates(runs, slice_seconds)


def advance_to_gates(
    runs: Collection[Run], slice_seconds: float, before_turn: Callable[[], None] = lambda: None
) -> None:
    """Advance each run to its next gate or its end. The one that has had least time goes next."""
    started = {run: run.seconds for run in random.sample(list(runs), len(runs))}
    while not _is_spoilt(runs) and (active := [r for r in started if not r.gate and not r.ended]):
        run = min(active, key=lambda run: run.seconds - started[run])
        before_turn()
        run.advance(slice_seconds if len(active) > 1 else math.inf)


def _released(runs: Collection[Run], place: str) -> list[Run]:
    """Return the runs that waited at that place, and now have the order to go on."""
    waiting = [run for run in runs if run.gate and run.gate.get("place") == place]
    for run in waiting:
        run.order()
    return waiting


def advance_together(runs: Collection[Run]) -> None:
    """Advance all the runs at once, each to its next gate or its end."""
    for run in runs:
        run.resume()
    while active := [run for run in runs if not run.gate and not run.ended]:
        for run in active:
            run.watch(WATCH_SECONDS)
    for run in runs:
        run.pause()


def _is_spoilt(runs: Collection[Run]) -> bool:
    """True if a run has failed. One that was shortened is judged by how the others end."""
    return any(run.failure and not run.is_shortened for run in runs)
