"""What a command's first run shows of it: its loops, the work of its models, and its waits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from torchtrend.model.programs import Wait
from torchtrend.stats.programs import Memory
from torchtrend.worker.subjects.programs.run import Event, Run

MIN_STEPS = 5
MIN_TIME_SHARE = 0.05  # of the run; calls that span less are part of its set-up, and not its steps
MARKS_BEST_FIRST = ("optimizer", "loader", "module")
# A first run is stopped once its models have worked for so long with no loop being cut. Within a
# loop that we follow, that may be one slow step.
UNCUT_SECONDS, UNCUT_IN_LOOP_SECONDS = 20.0, 100.0
STALL_FACTOR = 3  # a stretch of passes that takes so many times the usual holds a heavy one


@dataclass(frozen=True)
class Marks:
    """The marks of one kind."""

    count: int
    first_at: float
    last_at: float
    inside_seconds: float

    @property
    def seconds(self) -> float:
        return self.last_at - self.first_at


@dataclass(frozen=True)
class Loop:
    key: str
    source: str
    outer: str | None  # the key of the loop around it
    pid: int
    entered_at: float
    start_up_cpu_seconds: float
    conditions: Sequence[str]  # the keys of those that follow its passes
    sums: Mapping[str, float]  # over its visits, under the names that `scouting` gives them
    pass_seconds: float  # of a usual pass in a plain run
    last_stall: int = 0  # by this pass its heavy passes were over
    memory: Sequence[Memory] = ()

    def __getitem__(self, name: str) -> float:
        return self.sums.get(name, 0)

    @property
    def length(self) -> float:
        """The passes of one visit in a plain run."""
        return self["plain_passes"] / self["visits"]

    @property
    def mark(self) -> str | None:
        """The best kind of mark that its passes hold."""
        return next((mark for mark in MARKS_BEST_FIRST if self[mark]), None)

    @property
    def is_remote(self) -> bool:
        """True if another thread or process does the work of its passes."""
        return bool(self["with_work"]) and not self.mark


@dataclass(frozen=True)
class Outline:
    loops: dict[str, Loop] = field(default_factory=dict)
    marks: dict[str, Marks] = field(default_factory=dict)  # those that could be its steps
    counts: dict[str, int] = field(default_factory=dict)  # of every kind of mark, however few
    seconds: float = 0.0
    plain_seconds: float = 0.0  # with what was cut
    import_seconds: float = 0.0
    stopped: bool = False
    line: str | None = None  # of the user's, at which it was last seen
    idle_share: float = 0.0  # of its working time, in which all its processes waited
    waits: Sequence[Wait] = ()
    python_starts: Sequence[float] = ()  # when each of its Python processes began
    torch_facts: Event = field(default_factory=dict)
    card_pids: Collection[int] = ()  # of the processes that have used a card
    can_compute: bool = False  # it has imported a torch with tensors
    losses: Sequence[float] = ()  # until a loop was cut
    last_compiled: Mapping[str, int] = field(default_factory=dict)  # the pass, from 0, by loop

    @property
    def is_shortened(self) -> bool:
        return any(loop["cut"] for loop in self.loops.values())

    @property
    def device(self) -> str:
        return str(self.torch_facts.get("device", "cpu"))

    @property
    def cpu_threads(self) -> int:
        """The threads that work on its steps. A card's work needs only one."""
        return int(self.torch_facts.get("threads") or 1) if self.device == "cpu" else 1

    def compiling_passes(self, loop: Loop) -> int:
        """Return how many first passes of a loop compile, if as many follow that do not."""
        count = self.last_compiled.get(loop.key, -1) + 1
        return count if 2 * count <= loop["passes"] / loop["visits"] else 0

    def preference(self, kind: str) -> tuple[int, float]:
        """Return a key that sorts the best kind first, and among modules the one of most time."""
        return rank_of(kind), -self.marks[kind].inside_seconds

    def inside(self, outer: Loop | None) -> list[Loop]:
        return [loop for loop in self.loops.values() if self.outer_of(loop) is outer]

    def outer_of(self, loop: Loop) -> Loop | None:
        return self.loops.get(loop.outer or "")

    def around(self, loop: Loop) -> list[Loop]:
        """Return the loops around one, from the innermost."""
        outer = self.outer_of(loop)
        return [outer, *self.around(outer)] if outer else []


def outline(run: Run, idle_share: float = 0.0) -> Outline:
    marks = _marks(run.events["marks"])
    frequent = {kind: tally for kind, tally in marks.items() if tally.count >= MIN_STEPS}
    min_seconds = MIN_TIME_SHARE * max((tally.seconds for tally in frequent.values()), default=0.0)
    waits: Event = next(reversed(run.events["waits"]), {"places": [], "line": None})
    return Outline(
        loops=_loops(run.events["loops"]),
        marks={kind: tally for kind, tally in frequent.items() if tally.seconds >= min_seconds},
        counts={kind: tally.count for kind, tally in marks.items()},
        seconds=run.seconds,
        plain_seconds=run.plain_seconds,
        import_seconds=run.import_seconds(run.seconds),
        stopped=not run.ended,
        line=waits["line"],
        idle_share=idle_share,
        waits=[Wait(*place) for place in waits["places"]],
        python_starts=[event["at"] for event in run.events["python"]],
        torch_facts=run.torch_facts,
        card_pids={use.pid for use in run.cards.values()},
        can_compute=any(event["computes"] for event in run.events["torch"]),
        losses=losses_of(run.events),
        last_compiled={
            k: n for event in run.events["compiled"] for k, n in event["passes"].items()
        },
    )


def losses_of(events: Mapping[str, list[Event]]) -> list[float]:
    return [loss for event in events["losses"] for loss in event["values"]]


def is_too_long(run: Run, may_cut_all: bool, patience: float = 1.0) -> bool:
    """True once a first run's models have worked for long, in loops that we cannot cut."""
    if not (events := run.events["marks"]):
        return False
    since = max([events[0]["at"], *(cut["at"] for cut in run.events["cut"][-1:])])
    seconds = (events[-1]["at"] - since) / patience
    if seconds < UNCUT_SECONDS or seconds > UNCUT_IN_LOOP_SECONDS:
        return bool(seconds > UNCUT_IN_LOOP_SECONDS)
    if may_cut_all and events[-1]["in_loop"]:
        return False
    # A slow step calls its modules often, so they must not end the run before it has been counted.
    best_rank = min((rank_of(event["kind"]) for event in events if event["count"] > 1), default=0)
    counts = (tally.count for kind, tally in _marks(events).items() if rank_of(kind) == best_rank)
    return max(counts, default=0) >= MIN_STEPS


def memory_of(event: Event, steps: int) -> Memory:
    return Memory(steps, event["used_bytes"], event["resident_bytes"], event["others_bytes"])


def rank_of(kind: str) -> int:
    return MARKS_BEST_FIRST.index(kind.partition(" ")[0])


def _marks(events: Sequence[Event]) -> dict[str, Marks]:
    marks: dict[str, Marks] = {}
    for event in events:
        first_at = marks[event["kind"]].first_at if event["kind"] in marks else event["at"]
        marks[event["kind"]] = Marks(event["count"], first_at, event["at"], event["seconds"])
    return marks


def _loops(events: Sequence[Event]) -> dict[str, Loop]:
    """Return each loop as the first process that ran it last reported it."""
    reports: dict[str, list[Event]] = {}
    for event in events:
        for loop in event["loops"]:
            earlier = reports.setdefault(loop["key"], [])
            if not earlier or earlier[0]["pid"] == event["pid"]:
                earlier.append(loop | {"pid": event["pid"], "event": event})
    loops = (_loop(history) for history in reports.values())
    return {loop.key: loop for loop in loops if loop["passes"]}


def _loop(history: Sequence[Event]) -> Loop:
    by_passes = {report["sums"]["passes"]: report for report in reversed(history)}
    points = [(passes, by_passes[passes]["sums"]["plain_seconds"]) for passes in sorted(by_passes)]
    stretches = [
        (passes, seconds - seconds_before, passes - before)
        for (before, seconds_before), (passes, seconds) in pairwise([(0, 0.0), *points])
        if passes > before
    ]
    stretches = stretches[1:] or stretches or [(0, 0.0, 1)]  # the first holds the warm-up
    usual = max(1e-7, median(seconds / count for _, seconds, count in stretches))
    stalls = [end for end, seconds, count in stretches if seconds > STALL_FACTOR * usual * count]
    memory = [memory_of(by_passes[passes]["event"], passes) for passes in sorted(by_passes)]
    fields = {name: value for name, value in history[-1].items() if name != "event"}
    return Loop(**fields, pass_seconds=usual, last_stall=max(stalls, default=0), memory=memory)
