"""Several builds' runs of one command, taking turns so that the machine's moods hit them alike.

They take turns at the ends of steps. Before the first step, after the last and within a long one
they take slices of time.
"""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torchtrend.worker.programs.running import Running

# Long enough for caches to refill and for a card to fill its queue, and shorter than most noise.
TURN_SECONDS = {"cpu": 0.025, "cuda": 0.25}
SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class Pace:
    steps: int = 1  # in a turn
    turns: float = math.inf  # after which the program is stopped
    on_cuda: bool = False  # kernels run on while their process is stopped, so it gets no slices


def in_groups(builds: Sequence[str], together: bool, round: int = 0) -> list[Sequence[str]]:
    """All at once, or else one after the other, in an order that changes with each round."""
    return [builds] if together else [[one] for one in builds[:: (-1) ** round]]


def take_turns(runs: Mapping[str, Running], pace: Pace) -> dict[str, list[float]]:
    """To the end, or to the first failure. Gives, by build, when it came to each gate."""
    gates: dict[str, list[float]] = {build: [] for build in runs}
    to_gates(runs.values(), SLICE_SECONDS)
    while waiting := {build: run for build, run in runs.items() if run.gate and not run.ended}:
        for build, run in waiting.items():
            gates[build].append(run.seconds)
            run.order(steps=pace.steps)
        if max(map(len, gates.values())) > pace.turns or any(r.failure for r in runs.values()):
            break
        to_gates(waiting.values(), math.inf if pace.on_cuda else SLICE_SECONDS)
    return gates


def to_gates(runs: Collection[Running], slice_seconds: float = math.inf) -> None:
    """Until each has come to its next gate or has ended. The one that has had least goes next."""
    started = {run: run.seconds for run in random.sample(list(runs), len(runs))}
    while going := [run for run in started if not run.gate and not run.ended]:
        run = min(going, key=lambda run: run.seconds - started[run])
        run.run(slice_seconds if len(going) > 1 else math.inf)
        if run.failure:
            return
