"""Why compiled code got slower, or slower to compile.

The profiles say where the time went, and the two compilations what changed there. A change of the
graphs is the cause only if the time went where that change would put it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchtrend.diagnosis.op_changes import Pair
from torchtrend.model.causes import (
    Cause,
    CompiledCodeCause,
    CompileTimeCause,
    OpCause,
    OpChange,
    OverheadCause,
    UnknownCause,
)
from torchtrend.model.changes import Change
from torchtrend.model.compilations import (
    COMPILING,
    GUARDS,
    KERNELS,
    WRAPPERS,
    Compilation,
    Loop,
    Recompiled,
)
from torchtrend.model.measurements import OpSample, Profile

Compilations = tuple[Compilation, Compilation]  # of the baseline and the candidate

KERNEL_NAME = re.compile(r"(?:cpp|triton_[a-z]+)_(fused.*?)_\d+$")
STAGE_SHARE = 0.5  # of the time added, which a stage must hold to be named


def lost_time(cause: Cause | None, both: Compilations, pairs: Sequence[Pair]) -> Cause | None:
    """Return what changed in the compiled code, or else the `cause` that the profiles gave."""
    op = cause.ops[0] if isinstance(cause, OpCause) else None
    is_spread = isinstance(cause, UnknownCause) and cause.why == "spread"
    if not (op or is_spread or isinstance(cause, OverheadCause)):
        return cause
    part = _part_of(op) if op else None
    if op and part is None and not _was_compiled_away(op, both[0]):
        return cause
    found = next(_changes(op, part, both, pairs), None)
    if found is None and op and part in (GUARDS, WRAPPERS):  # which an old profiler does not show
        return UnknownCause("not_in_profile", seconds=op.added_seconds)
    return replace(found, op=op) if found else cause


def compiling_in_steps(step: Change, both: Compilations) -> CompiledCodeCause | None:
    """Return why the timed steps compile, if that holds their loss. Profiles may come too late."""
    if both[1].step_seconds - both[0].step_seconds < STAGE_SHARE * step.added:
        return None
    return next(_graph_changes(both, recompiles=True), None)


def compile_time(change: Change, both: Compilations) -> CompileTimeCause | None:
    """Return the stage that holds a slower first call or step, with any further graphs."""
    before, after = (each.stage_seconds for each in both)
    added = {stage: seconds - before.get(stage, 0.0) for stage, seconds in after.items()}
    if sum(added.values()) < STAGE_SHARE * change.added:
        return None
    has_more_graphs = both[1].graphs > both[0].graphs
    why = next(_graph_changes(both, recompiles=True), None) if has_more_graphs else None
    cause = CompileTimeCause(both[0].graphs, both[1].graphs, more_graphs=why)
    stage = max(added, key=added.__getitem__)
    if added[stage] < STAGE_SHARE * change.added:
        return cause
    seconds = before.get(stage, 0.0), after[stage]
    return replace(cause, stage=stage, stage_seconds=seconds)


def _part_of(op: OpChange) -> str | None:
    """Return the part of compiled code that an op of the profile is, or None if it is torch's."""
    if KERNEL_NAME.match(op.op) or (op.op == WRAPPERS and op.candidate_kernels):  # on a card
        return KERNELS
    return op.op if op.op in (COMPILING, GUARDS, KERNELS, WRAPPERS) else None


def _was_compiled_away(op: OpChange, baseline: Compilation) -> bool:
    """True if the op has new calls, and the baseline generates code for it."""
    generated = {f"aten::{name}" for loop in baseline.loops if loop.kernel for name in loop.ops}
    return (op.change == "appeared" or op.runs_more_often) and bool({op.op, op.inside} & generated)


def _runs_other_graphs(pairs: Sequence[Pair]) -> bool:
    """True if a call checks more or fewer guards, or runs more or fewer generated kernels."""

    def counts(profile: Profile) -> list[float]:
        guards = (op.calls for op in profile.ops if op.op == GUARDS)
        kernels = (op.calls for op in profile.ops if op.op == KERNELS or KERNEL_NAME.match(op.op))
        return [round(sum(calls), 2) for calls in (guards, kernels)]

    return all(counts(before) != counts(after) for before, after in pairs)


def _changes(
    op: OpChange | None, part: str | None, both: Compilations, pairs: Sequence[Pair]
) -> Iterator[CompiledCodeCause]:
    """Yield the changes that would put the time where it went, the most telling first."""
    if op and (fallback := _fallback(op, both)):
        yield fallback
    if both[1].graphs != both[0].graphs and (part == COMPILING or _runs_other_graphs(pairs)):
        yield from _graph_changes(both, recompiles=part == COMPILING)
    if part == KERNELS:
        yield _kernel_change(both, pairs)
    elif op and part in (GUARDS, WRAPPERS) and op.change != "appeared":
        yield CompiledCodeCause("guards" if part == GUARDS else "wrappers")


def _graph_changes(both: Compilations, recompiles: bool) -> Iterator[CompiledCodeCause]:
    """Yield new breaks, and functions that are compiled too often.

    Unless the `recompiles` themselves take the time, they cost some only at their limit.
    """
    before, after = both
    known = {_place(each): each for each in before.recompiles}
    for each in sorted(after.recompiles, key=lambda each: -each.graphs):
        old = known.get(_place(each))
        old_graphs, was_at_limit = (old.graphs, old.is_at_limit) if old else (1, False)
        if (each.is_at_limit and not was_at_limit) or (recompiles and each.graphs > old_graphs):
            yield CompiledCodeCause(
                "recompile_limit" if each.is_at_limit else "recompiles",
                lines=[each.source or each.function],
                reason=each.guard,
                counts=(old_graphs, each.graphs),
            )
    old_lines = {each.source for each in before.breaks}
    if new := [each for each in after.breaks if each.source not in old_lines]:
        lines, counts = [each.source for each in new], (before.graphs, after.graphs)
        yield CompiledCodeCause("breaks", lines=lines, reason=new[0].reason, counts=counts)


def _place(recompiled: Recompiled) -> str:
    return recompiled.source or recompiled.function


def _fallback(op: OpChange, both: Compilations) -> CompiledCodeCause | None:
    for name in (name.removeprefix("aten::") for name in (op.inside, op.op) if name):
        before, after = (
            [loop for loop in each.loops if loop.kernel is None and name in loop.ops]
            for each in both
        )
        was_generated = any(loop.kernel and name in loop.ops for loop in both[0].loops)
        if was_generated and _count(after) > _count(before):
            old_lines = _lines(before)
            lines = [line for line in _lines(after) if line not in old_lines] or _lines(after)
            return CompiledCodeCause("fallback", ops=[name], lines=lines)
    return None


def _kernel_change(both: Compilations, pairs: Sequence[Pair]) -> CompiledCodeCause:
    """Return the kernel at whose lines most time was added, and whether their loops have split."""
    before, after = (
        _seconds_by_kernel([op for pair in pairs for op in pair[side].ops]) for side in (0, 1)
    )
    old_seconds: dict[str, float] = defaultdict(float)  # by line
    for kernel, seconds in before.items():
        for line in (lines := _lines(_loops_of(kernel, both[0]))):
            old_seconds[line] += seconds / len(lines)

    def added(kernel: str) -> float:
        at_its_lines = sum(old_seconds[line] for line in _lines(_loops_of(kernel, both[1])))
        return after[kernel] - before.get(kernel, at_its_lines)

    loops = _loops_of(max(after, key=added), both[1]) if after else []
    lines = _lines(loops)
    # The baseline's loops at those lines may reach further ones, where their other half now is.
    old = [loop for loop in both[0].loops if loop.kernel and set(loop.lines) & set(lines)]
    reach = {*lines, *_lines(old)}
    old, new = (
        [loop for loop in each.loops if loop.kernel and set(loop.lines) & reach] for each in both
    )
    unchanged = [(loop.ops, loop.lines) for loop in old]
    if old and _count(new) > _count(old):
        split = [loop for loop in new if (loop.ops, loop.lines) not in unchanged] or new
        counts = _count(old), _count(new)
        return CompiledCodeCause("fusion", ops=_ops(split), lines=_lines(split), counts=counts)
    return CompiledCodeCause("kernel", ops=_ops(loops), lines=lines)


def _seconds_by_kernel(samples: Sequence[OpSample]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for sample in samples:
        if name := KERNEL_NAME.match(sample.shapes if sample.op == KERNELS else sample.op):
            seconds[name[1]] += sum(sample.kernels.values()) or sample.host_seconds
    return dict(seconds)


def _loops_of(kernel: str, compilation: Compilation) -> list[Loop]:
    return [loop for loop in compilation.loops if loop.kernel == kernel]


def _count(loops: Sequence[Loop]) -> int:
    return sum(loop.count for loop in loops)


def _lines(loops: Sequence[Loop]) -> list[str]:
    return list(dict.fromkeys(line for loop in loops for line in loop.lines))


def _ops(loops: Sequence[Loop]) -> list[str]:
    return list(dict.fromkeys(op for loop in loops for op in loop.ops))
