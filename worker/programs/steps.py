"""From what the first runs counted to the kind of step that is timed, and how many make a turn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torchtrend.worker.programs.running import Running
from torchtrend.worker.programs.turns import TURN_SECONDS, Pace

FEWEST_STEPS, FEWEST_TURNS = 5, 12
# A program whose steps have gone on for this long is stopped. A round then has that many seconds.
LONG_SECONDS, ROUND_SECONDS = 20.0, 3.0
TIME_SHARE = 0.05  # of the run; calls that span less are part of its set-up, and not its steps
EQUAL_SHARE = 0.9  # the last steps of a process that is killed go uncounted
BEST_FIRST = ("optimizer", "loader", "module")


@dataclass(frozen=True)
class Counted:
    count: int
    first: float
    last: float
    inside_seconds: float

    @property
    def seconds(self) -> float:
        return self.last - self.first


@dataclass(frozen=True)
class Tally:
    kinds: dict[str, Counted]
    stopped: bool
    counts: dict[str, int]  # of every kind, however few

    def preference(self, kind: str) -> tuple[int, float]:
        """Sorts the best first. Among modules that is the one that takes the most time."""
        return _rank(kind), -self.kinds[kind].inside_seconds


@dataclass(frozen=True)
class Steps:
    kind: str
    count: int
    stopped: bool
    pace: Pace


def tally(first: Running) -> Tally:
    kinds: dict[str, Counted] = {}
    for event in first.events["tally"]:
        began = kinds[event["kind"]].first if event["kind"] in kinds else event["at"]
        kinds[event["kind"]] = Counted(event["count"], began, event["at"], event["seconds"])
    enough = {kind: its for kind, its in kinds.items() if its.count >= FEWEST_STEPS}
    longest = max((its.seconds for its in enough.values()), default=0.0)
    main = {kind: its for kind, its in enough.items() if its.seconds >= TIME_SHARE * longest}
    return Tally(main, not first.ended, {kind: its.count for kind, its in kinds.items()})


def go_on_and_on(first: Running) -> bool:
    told = first.events["tally"]
    if not told or told[-1]["at"] - told[0]["at"] < LONG_SECONDS:
        return False
    kinds = tally(first).kinds
    # A slow step calls its modules often, so they must not end the run before it has been counted.
    best = min((_rank(event["kind"]) for event in told if event["count"] > 1), default=0)
    return any(its.seconds >= LONG_SECONDS for its in kinds.values()) and (
        any(_rank(kind) == best for kind in kinds) or told[-1]["at"] > 5 * LONG_SECONDS
    )


def choose(tallies: Sequence[Tally], device_type: str) -> Steps | None:
    """Of the kinds that every build has."""
    common = [kind for kind in tallies[0].kinds if all(kind in one.kinds for one in tallies)]
    if not common:
        return None
    kind = min(common, key=tallies[0].preference)
    counted = [one.kinds[kind] for one in tallies]
    count, each = (
        min(its.count for its in counted),
        min(its.seconds / (its.count - 1) for its in counted),
    )
    stopped = any(one.stopped for one in tallies)
    if stopped:
        count = min(count, 1 + max(FEWEST_TURNS, math.ceil(ROUND_SECONDS / each)))
    a_turn = max(1, min(math.ceil(TURN_SECONDS[device_type] / each), count // FEWEST_TURNS))
    pace = Pace(a_turn, on_cuda=device_type == "cuda")
    if not stopped:
        return Steps(kind, count, False, pace)
    turns = (count - 1) // a_turn
    return Steps(kind, 1 + turns * a_turn, True, replace(pace, turns=turns))


def cut_short(tallies: Mapping[str, Tally]) -> dict[str, str]:
    """By build, a sentence where it ended after fewer steps than another, and so did less work."""
    longest = max(tallies, key=lambda build: sum(tallies[build].counts.values()))
    counts = tallies[longest].counts
    kind = min(tallies[longest].kinds, key=tallies[longest].preference, default="")
    return {
        build: f"It ended after {its.counts.get(kind, 0):,} steps under {build}, against "
        f"{counts[kind]:,} under {longest}, so the builds did not do the same work."
        for build, its in tallies.items()
        if kind and not its.stopped and its.counts.get(kind, 0) < EQUAL_SHARE * counts[kind]
    }


def _rank(kind: str) -> int:
    return BEST_FIRST.index(kind.partition(" ")[0])
