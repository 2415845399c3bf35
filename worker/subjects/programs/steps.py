"""The steps of a command: which kind is timed, and how builds take turns at them.

They take turns at the ends of steps, so that the machine's noise hits them alike. Before the first
step, after the last and within a long one they take slices of time.
"""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from torchtrend.worker.subjects.programs.run import Run

MIN_STEPS, MIN_TURNS = 5, 12
# A program whose steps have gone on for this long is stopped. A round then has that many seconds.
LONG_SECONDS, ROUND_SECONDS = 20.0, 3.0
MIN_TIME_SHARE = 0.05  # of the run; calls that span less are part of its set-up, and not its steps
EQUAL_STEPS_SHARE = 0.9  # the last steps of a process that is killed go uncounted
KINDS_BEST_FIRST = ("optimizer", "loader", "module")
# Long enough for caches to refill and for a card to fill its queue, and shorter than most noise.
TURN_SECONDS = {"cpu": 0.025, "cuda": 0.25}
SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class StepCount:
    count: int
    first_at: float
    last_at: float
    inside_seconds: float

    @property
    def seconds(self) -> float:
        return self.last_at - self.first_at


@dataclass(frozen=True)
class Tally:
    kinds: dict[str, StepCount]  # those that could be the program's steps
    stopped: bool
    counts: dict[str, int]  # of every kind, however few

    def preference(self, kind: str) -> tuple[int, float]:
        """Return a key that sorts the best kind first, and among modules the one of most time."""
        return _rank(kind), -self.kinds[kind].inside_seconds


@dataclass(frozen=True)
class Pace:
    steps: int = 1  # in a turn
    turns: float = math.inf  # after which the program is stopped
    on_cuda: bool = False  # kernels run on while their process is stopped, so it gets no slices


@dataclass(frozen=True)
class Steps:
    kind: str
    count: int
    stopped: bool
    pace: Pace


def tally(run: Run) -> Tally:
    kinds: dict[str, StepCount] = {}
    for event in run.events["tally"]:
        first_at = kinds[event["kind"]].first_at if event["kind"] in kinds else event["at"]
        kinds[event["kind"]] = StepCount(event["count"], first_at, event["at"], event["seconds"])
    frequent = {kind: steps for kind, steps in kinds.items() if steps.count >= MIN_STEPS}
    min_seconds = MIN_TIME_SHARE * max((steps.seconds for steps in frequent.values()), default=0.0)
    main = {kind: steps for kind, steps in frequent.items() if steps.seconds >= min_seconds}
    return Tally(main, not run.ended, {kind: steps.count for kind, steps in kinds.items()})


def is_long(run: Run) -> bool:
    """True once a first run's steps have gone on for so long that it may be stopped."""
    events = run.events["tally"]
    if not events or events[-1]["at"] - events[0]["at"] < LONG_SECONDS:
        return False
    kinds = tally(run).kinds
    # A slow step calls its modules often, so they must not end the run before it has been counted.
    best_rank = min((_rank(event["kind"]) for event in events if event["count"] > 1), default=0)
    return any(steps.seconds >= LONG_SECONDS for steps in kinds.values()) and (
        any(_rank(kind) == best_rank for kind in kinds) or events[-1]["at"] > 5 * LONG_SECONDS
    )


def choose(tallies: Sequence[Tally], device_type: str) -> Steps | None:
    """Return the best kind of step that every build has, or None if they have none in common."""
    common = [kind for kind in tallies[0].kinds if all(kind in other.kinds for other in tallies)]
    if not common:
        return None
    kind = min(common, key=tallies[0].preference)
    by_build = [build_tally.kinds[kind] for build_tally in tallies]
    count = min(steps.count for steps in by_build)
    step_seconds = min(steps.seconds / (steps.count - 1) for steps in by_build)
    if stopped := any(build_tally.stopped for build_tally in tallies):
        count = min(count, 1 + max(MIN_TURNS, math.ceil(ROUND_SECONDS / step_seconds)))
    per_turn = max(1, min(math.ceil(TURN_SECONDS[device_type] / step_seconds), count // MIN_TURNS))
    pace = Pace(per_turn, on_cuda=device_type == "cuda")
    if not stopped:
        return Steps(kind, count, False, pace)
    turns = (count - 1) // per_turn
    return Steps(kind, 1 + turns * per_turn, True, replace(pace, turns=turns))


def early_end_doubts(tallies: Mapping[str, Tally]) -> dict[str, str]:
    """Return a doubt for each build that ended after fewer steps than another."""
    longest = max(tallies, key=lambda build: sum(tallies[build].counts.values()))
    counts = tallies[longest].counts
    kind = min(tallies[longest].kinds, key=tallies[longest].preference, default="")
    ended = {build: t.counts.get(kind, 0) for build, t in tallies.items() if kind and not t.stopped}
    return {
        build: f"It ended after {count:,} steps under {build}, against {counts[kind]:,} under "
        f"{longest}, so the builds did not do the same work."
        for build, count in ended.items()
        if count < EQUAL_STEPS_SHARE * counts[kind]
    }


def _rank(kind: str) -> int:
    return KINDS_BEST_FIRST.index(kind.partition(" ")[0])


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
