"""Which of a command's loops, or which of its marks, are its steps."""

from collections.abc import Mapping
from dataclasses import dataclass

from torchtrend.worker.subjects.programs.outlines import MIN_STEPS, Loop, Outline, rank_of

ALL_SHARE = 0.9  # of an outer loop's optimizer steps. An inner loop with fewer is part of a step
EQUAL_STEPS_SHARE = 0.9  # the last steps of a process that is killed go uncounted
MIN_PLAIN_PASS_SECONDS = 2e-5  # a quicker pass without a model is Python's work, and no step


@dataclass(frozen=True)
class Steps:
    kind: str  # as in `ProgramRun.steps_of`
    loops: Mapping[str, Loop]  # each build's main loop, or none where the marks are the steps


def choose(outlines: Mapping[str, Outline]) -> Steps | None:
    """Return the steps that every build has, or None if they have none in common."""
    first, *others = outlines.values()
    common = [kind for kind in first.marks if all(kind in other.marks for other in others)]
    kind = min(common, key=first.preference, default=None)
    if loop := main_loop(first):
        loops = {b: o.loops.get(loop.key) or main_loop(o) for b, o in outlines.items()}
        if all(loops.values()):
            is_of_kind = kind and (loop.is_remote or kind.startswith(loop.mark or "loop"))
            steps_of = kind if is_of_kind else loop.mark if loop.mark != "module" else None
            return Steps(steps_of or "loop", {b: main for b, main in loops.items() if main})
    return Steps(kind, {}) if kind else None


def main_loop(outline: Outline) -> Loop | None:
    """Return the loop whose passes are steps, and not epochs of them or parts of one."""
    best = min(outline.marks, key=outline.preference, default=None)
    loops = [loop for loop in outline.inside(None) if loop["with_work"]]
    if clients := [loop for loop in outline.loops.values() if _is_client(outline, loop)]:
        return max(clients, key=lambda loop: loop["seconds"])
    if best:
        mark = best.partition(" ")[0]
        # A library's loop may make most of the marks, or the best ones.
        loops = [
            loop for loop in loops if loop[mark] and rank_of(loop.mark or mark) <= rank_of(mark)
        ]
        if 2 * sum(loop[mark] for loop in loops) < outline.marks[best].count:
            return None
    elif not loops:
        least = (outline.seconds - outline.import_seconds) / 2
        loops = [loop for loop in outline.inside(None) if loop["seconds"] >= least]
    loop = max(loops, key=_plain_seconds, default=None)
    while loop and (inner := _inner_steps(outline, loop)):
        loop = inner
    if loop is None or not _has_steps(loop):
        return None
    return loop if loop["with_work"] or loop.pass_seconds >= MIN_PLAIN_PASS_SECONDS else None


def early_end_doubts(outlines: Mapping[str, Outline]) -> dict[str, str]:
    """Return a doubt for each build that ends after fewer steps than another."""
    longest = max(outlines.values(), key=lambda outline: sum(outline.counts.values()))
    kind = min(longest.marks, key=longest.preference, default="")
    if loop := main_loop(longest):
        counts = {
            build: plain_steps(o, o.loops.get(loop.key) or main_loop(o))
            for build, o in outlines.items()
        }
    else:
        counts = {build: outline.counts.get(kind, 0) for build, outline in outlines.items()}
    known = {build: count for build, count in counts.items() if count is not None}
    most = max(known, key=known.__getitem__, default="")
    return {
        build: f"It ended after {count:,} steps under {build}, against {known[most]:,} under "
        f"{most}, so the builds did not do the same work."
        for build, count in known.items()
        if count < EQUAL_STEPS_SHARE * known[most] and not outlines[build].stopped
    }


def plain_steps(outline: Outline, loop: Loop | None) -> int | None:
    """Return roughly how many passes of the loop a plain run makes, or None if that is unknown."""
    if loop is None:
        return outline.counts.get("optimizer", 0)
    loops = [loop, *outline.around(loop)]
    if any(each["endless"] for each in loops):
        return None
    steps = loop["plain_passes"]
    for outer in loops[1:]:
        steps *= outer["plain_passes"] / outer["passes"]
    return round(steps)


def _inner_steps(outline: Outline, loop: Loop) -> Loop | None:
    """Return the loop within this one that is nearer to the steps, if this one's are not they."""
    inner = [each for each in outline.inside(loop) if each.mark == loop.mark]
    if loop.mark == "optimizer":
        # `for optimizer in optimizers` holds them all too, but none of the model's work.
        inner = [each for each in inner if each["module"] or 2 * each["seconds"] > loop["seconds"]]
    best = max(inner, key=lambda each: each[loop.mark or "seconds"], default=None)
    if best is None or not _has_steps(loop):
        return best
    if loop.mark == "optimizer":
        holds_all = best["optimizer"] >= ALL_SHARE * loop["optimizer"]
        return best if holds_all and (_has_steps(best) or _inner_steps(outline, best)) else None
    return best if loop.mark == "loader" and _has_steps(best) else None


def _has_steps(loop: Loop) -> bool:
    return loop.length >= MIN_STEPS or bool(loop["endless"] and loop["cut"])


def _is_client(outline: Outline, loop: Loop) -> bool:
    """True if its passes are the requests that a server of the program's own answers."""
    span = max((marks.seconds for marks in outline.marks.values()), default=0.0)
    return loop.is_remote and "optimizer" not in outline.marks and 2 * loop["seconds"] > span


def _plain_seconds(loop: Loop) -> float:
    return loop.pass_seconds * loop["plain_passes"]
