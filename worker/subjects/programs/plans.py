"""How a command runs in the rounds: which loops end after how many passes, and at what pace.

All builds follow one plan, so that they make the same steps.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torchtrend.worker.subjects.programs.outlines import Loop, Outline
from torchtrend.worker.subjects.programs.steps import Steps

MIN_TURNS = 12
# A model's first steps compile, tune and allocate. They count as start-up, unless steps are few.
WARM_UP_STEPS, MIN_TIMED_STEPS = 3, 3
# Long enough for caches to refill and for a card to fill its queue, and shorter than most noise.
TURN_SECONDS = {"cpu": 0.025, "cuda": 0.25}
# A wait goes on while its process is stopped, so each turn gets a part of one for nothing.
# A program that is all idle for this share of its time gets turns so long that it does not show.
IDLE_SHARE, WAITING_TURN_STEPS, WAITING_TURN_SECONDS = 0.04, 100, 0.25
SHORTENED_SHARE = 0.36  # of the seconds in which a program runs whole, for one that does not fit
STEPS_SHARE = 0.7  # of those, where it has other long loops too
MIN_VISIT_SECONDS = 0.1  # a shorter visit to a loop is not worth cutting
NOTABLE_VISIT_SECONDS = 0.05  # and an even shorter one is not worth following
MAX_PROFILED_STEPS, PROFILED_CAP_DIVISOR = 10, 5
SINGLE_CORE = 1.25  # a start-up that keeps fewer cores busy can run beside another


@dataclass(frozen=True)
class Plan:
    main: Collection[str] = ()  # the keys of the loops whose passes are steps
    main_trains: bool = False
    marks: str | None = None  # the kind of mark that is a step, in place of a loop's pass
    sites: Collection[str] = ()  # the loops and conditions that are followed
    caps: Mapping[str, int] = field(default_factory=dict)  # the passes of a visit, by loop
    warm_up: int = 1
    block_steps: int = 1
    turn_steps: int = 1
    stop_after: float = math.inf  # steps, where the program cannot be brought to its end
    takes_slices: bool = True  # kernels and waits go on while their process is stopped
    start_gate: Collection[str] = ()  # the loops until which the builds start at once
    device: str = "cpu"
    can_be_paused: bool = True  # or else its cards are never known to be idle, and it runs alone

    @property
    def is_stopped(self) -> bool:
        return self.stop_after < math.inf

    def for_hooks(self) -> dict[str, Any]:
        return {
            "main": list(self.main),
            "main_trains": self.main_trains,
            "marks": self.marks,
            "sites": list(self.sites),
            "caps": self.caps,
            "warm_up": self.warm_up,
            "block": self.block_steps,
            "start_gate": list(self.start_gate),
            "device": self.device,
        }


def make(
    outlines: Mapping[str, Outline], steps: Steps | None, whole_seconds: float, stops: bool
) -> Plan:
    """Plan a program that runs whole if it takes `whole_seconds` or less after its start-up."""
    device = "cuda" if any(o.device != "cpu" for o in outlines.values()) else "cpu"
    mains = steps.loops if steps else {}
    fits = all(_fits(outline, mains.get(b), whole_seconds) for b, outline in outlines.items())
    seconds = SHORTENED_SHARE * whole_seconds
    caps: dict[str, int] = {}
    sites: set[str] = set()
    for build, outline in outlines.items():
        followed = _followed(outline, mains.get(build))
        sites |= {key for loop in followed for key in (loop.key, *loop.conditions)}
        if not fits and not stops:
            for key, cap in _caps(outline, mains.get(build), followed, seconds).items():
                caps[key] = min(cap, caps.get(key, cap))
    main_keys = {loop.key for loop in mains.values()}
    if main_caps := [caps[key] for key in main_keys if key in caps]:
        caps |= dict.fromkeys(main_keys, min(main_caps))
    plan = Plan(sites=sorted(sites), caps=caps, device=device, takes_slices=device == "cpu")
    if device == "cuda":
        plan = replace(plan, can_be_paused=_idles_at_steps(outlines, steps))
    if steps is None:
        return plan
    plan = replace(plan, main=sorted(main_keys), marks=None if mains else steps.kind)
    plan = replace(plan, main_trains=bool(mains) and steps.kind == "optimizer")
    return _with_pace(plan, outlines, steps, seconds if stops else None)


def start_gate(outlines: Mapping[str, Outline], steps: Steps | None) -> list[str]:
    """Return each build's outermost loop of steps, if all before needs one core and no card."""
    firsts = []
    for build, outline in outlines.items():
        if not steps or not (main := steps.loops.get(build)) or main.is_remote or outline.card_pids:
            return []
        first = [main, *outline.around(main)][-1]
        is_alone = sum(at < first.entered_at for at in outline.python_starts) == 1
        if not is_alone or first.start_up_cpu_seconds > SINGLE_CORE * first.entered_at:
            return []
        firsts.append(first.key)
    return sorted(set(firsts))


def for_profiles(
    plan: Plan, outlines: Mapping[str, Outline], steps: Steps | None, loop: str | None = None
) -> Plan | None:
    """Return a plan whose steps go on for as long as profiles need. They may be another loop's."""
    if steps is None:
        return None
    main = [loop] if loop else plan.main
    loops = [o.loops[key] for o in outlines.values() for key in main if key in o.loops]
    # Reading the events of an op takes far longer than a small op does.
    caps = {key: max(2, cap // PROFILED_CAP_DIVISOR) for key, cap in plan.caps.items()}
    spine = {
        outer.key
        for o in outlines.values()
        for each in loops
        if each.key in o.loops
        for outer in o.around(o.loops[each.key])
    }
    caps = {key: cap for key, cap in caps.items() if key not in {*main, *([] if loop else spine)}}
    caps |= {key: cap for key, cap in plan.caps.items() if loop and key in plan.main}
    count = min(plan.block_steps, MAX_PROFILED_STEPS)
    if loop:
        count = min(
            MAX_PROFILED_STEPS,
            math.ceil(TURN_SECONDS["cpu"] / max(each.pass_seconds for each in loops)),
        )
        plan = replace(plan, main=main, main_trains=False, marks=None, warm_up=1)
    if any(each.is_remote for each in loops):  # the ops are in the process that answers
        plan = replace(plan, main=(), marks=steps.kind if steps.kind != "loop" else None)
    return replace(plan, caps=caps, block_steps=count, turn_steps=count, stop_after=math.inf)


def _idles_at_steps(outlines: Mapping[str, Outline], steps: Steps | None) -> bool:
    """True if only the process that ends the steps uses cards, so that it can wait for them.

    Launches return before their kernels have run (CUDA programming guide, "Asynchronous Concurrent
    Execution"). A rank that is paused would leave the others' NCCL kernels spinning for it.
    """
    if steps is None:
        return False
    return all(
        set(outline.card_pids) <= {main.pid}
        if (main := steps.loops.get(build))
        else len(outline.card_pids) <= 1
        for build, outline in outlines.items()
    )


def _fits(outline: Outline, main: Loop | None, whole_seconds: float) -> bool:
    if any(loop["endless"] for loop in outline.loops.values() if loop["cut"]):
        return False
    if main is None:
        return outline.plain_seconds <= outline.seconds
    # Its first step may compile, which no cut would shorten.
    warm_up = max(0.0, main["plain_seconds"] - main.pass_seconds * main["passes"])
    warm_up *= not main.last_stall
    return outline.plain_seconds - main.entered_at - warm_up <= whole_seconds


def _followed(outline: Outline, main: Loop | None) -> list[Loop]:
    """Return the loops that are worth their hooks, each after the loop around it."""
    loops = [
        loop
        for loop in outline.loops.values()
        if loop is main or loop["cut"] or (loop["with_work"] and _is_long(loop))
    ]
    outers = (outer for loop in loops for outer in outline.around(loop))
    by_key = {loop.key: loop for loop in [*loops, *outers]}
    return sorted(by_key.values(), key=lambda loop: len(outline.around(loop)))


def _is_long(loop: Loop) -> bool:
    return loop.pass_seconds * loop.length >= NOTABLE_VISIT_SECONDS


def _caps(
    outline: Outline, main: Loop | None, followed: Collection[Loop], seconds: float
) -> dict[str, int]:
    """Share the seconds among the loops. The steps get most, and the others share the rest."""
    spine = [main, *outline.around(main)] if main else []

    def is_in_steps(loop: Loop) -> bool:
        is_in_each = main and main in outline.around(loop) and 2 * loop["visits"] >= main["passes"]
        return loop in spine or bool(is_in_each)

    others = [loop for loop in followed if not is_in_steps(loop)]
    innermost = [loop for loop in others if not any(outline.outer_of(o) is loop for o in others)]
    caps: dict[str, int] = {}
    passes: dict[str, float] = {}  # that each loop makes in a round
    for loop in followed:
        visits = passes.get(loop.outer or "", 1.0)
        if is_in_steps(loop):
            share = STEPS_SHARE if others else 1.0
        else:
            share, visits = (1 - STEPS_SHARE) / max(1, len(innermost)), min(visits, loop["visits"])
        cap = math.ceil(max(share * seconds / visits, MIN_VISIT_SECONDS) / loop.pass_seconds)
        cap = max(cap, 2)
        if loop is main:
            # Heavy passes that no condition announces count only if the rounds reach them.
            stalls = loop.last_stall if not loop.conditions and loop["visits"] == 1 else 0
            stalls = max(stalls, 2 * outline.compiling_passes(loop))
            cap = max(cap, stalls, math.ceil((1 + MIN_TIMED_STEPS) / visits))
        is_start_up = main is None or loop.entered_at < spine[-1].entered_at
        is_known = loop in spine or not loop["endless"]
        if loop["cut"] or (
            loop["cuttable"] and is_known and not is_start_up and _works(loop, main)
        ):
            caps[loop.key] = cap
        passes[loop.key] = visits * min(caps.get(loop.key, math.inf), _length(loop))
    return caps


def _works(loop: Loop, main: Loop | None) -> bool:
    return loop is main or bool(loop["with_work"])


def _length(loop: Loop) -> float:
    return math.inf if loop["endless"] and loop["cut"] else loop.length


def _waits(outline: Outline) -> bool:
    """True if both we and the program's own thread have seen it wait."""
    return min(outline.idle_share, 2 * sum(wait.share for wait in outline.waits)) > IDLE_SHARE


def _with_pace(
    plan: Plan, outlines: Mapping[str, Outline], steps: Steps, stop_seconds: float | None
) -> Plan:
    if steps.loops:
        mains = steps.loops.values()
        step_seconds = [main.pass_seconds for main in mains]
        count = min(
            min(main["passes"] for main in mains) if stop_seconds else math.inf,
            *(min(_length(m), plan.caps.get(m.key, math.inf)) for m in mains),
        )
    else:
        marks = [outline.marks[steps.kind] for outline in outlines.values()]
        step_seconds = [max(1e-7, tally.seconds / (tally.count - 1)) for tally in marks]
        count = min(tally.count for tally in marks)
    if stop_seconds:
        count = min(
            count, WARM_UP_STEPS + max(MIN_TURNS, math.ceil(stop_seconds / max(step_seconds)))
        )
    warm_up = int(max(1, min(WARM_UP_STEPS, count // 4)))
    compiling = max(
        (outlines[b].compiling_passes(main) for b, main in steps.loops.items()), default=0
    )
    if warm_up < compiling <= count / 2:  # or a few compilations would be spread over every step
        warm_up = compiling
    block = int(
        max(1, min(math.ceil(TURN_SECONDS[plan.device] / min(step_seconds)), count // MIN_TURNS))
    )
    turn, waits = block, any(map(_waits, outlines.values()))
    if waits:
        least = max(WAITING_TURN_STEPS, WAITING_TURN_SECONDS / min(step_seconds))
        turn = block * math.ceil(least / block)
    return replace(
        plan,
        warm_up=warm_up,
        block_steps=block,
        turn_steps=turn,
        stop_after=count if stop_seconds else math.inf,
        takes_slices=plan.takes_slices and not waits,
    )
