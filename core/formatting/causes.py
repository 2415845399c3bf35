"""How a blamed op, its native code and its remedies read."""

from collections.abc import Sequence

from torchtrend.formatting.units import change, count, duration, interval, printable
from torchtrend.model.causes import Attempt, NativeChange, OpChange, Remedy
from torchtrend.model.report import Comparison

NATIVE_NAMED, REMEDIES_NAMED, USERS_NAMED = 2, 3, 2
OUTPUTS = {
    "agree": "the results agree",
    "differ": "the results DIFFER",
    "unchecked": "the results were not compared",
}
OUTCOMES = {"no_gain": "no gain seen", "unsure": "unsure", "failed": "did not run"}


def op_change(op: OpChange) -> str:
    """Such as "aten::sort on [32, 1024]: 900 µs → 1.20 ms"."""
    name = op.op + (f" on {op.shapes[0]}" if op.shapes else "")
    name += f" (in {op.inside})" if op.inside else ""
    name += f", in place of {op.replaces}" if op.replaces else ""
    name = _one_line(name)
    if op.change == "appeared":
        return f"{name} is new: {duration(op.candidate_seconds)}"
    text = f"{name}: {duration(op.baseline_seconds)} → {duration(op.candidate_seconds)}"
    if op.baseline_calls != op.candidate_calls:
        text += f", {op.baseline_calls:g} → {op.candidate_calls:g} calls"
    if op.baseline_kernels[:1] != op.candidate_kernels[:1]:
        text += ", with another kernel"
    return text


def op_place(op: OpChange) -> str:
    """Such as "at model.py:41 in Net.head". Empty where neither is known."""
    words = ["in the backward pass of" if op.backward else "at", op.source] if op.source else []
    if op.other_sources:
        words.append(f"and {count(len(op.other_sources), 'other line')}")
    return _one_line(" ".join([*words, *([f"in {op.module}"] if op.module else [])]))


def op_share(op: OpChange) -> str:
    return "" if op.share is None else f"{op.share * 100:.0f} %"


def sampled_time(seconds: float) -> str:
    return duration(seconds) if seconds else "0"


def attempt(tried: Attempt) -> str:
    return f"{tried.description} ({OUTCOMES[tried.outcome]})"


def cause_details(found: Comparison) -> list[str]:
    """The short form of what follows the blamed op, a line each."""
    lines = [_native(found), *(_remedy(one, found) for one in found.remedies[:REMEDIES_NAMED])]
    if found.minimal:
        lines.append(f"The op is {change(found.minimal.ratio)} in a minimal reproducer.")
    if found.tried and not found.remedies:
        lines.append(f"No remedy was found. Tried: {'; '.join(map(attempt, found.tried))}.")
    return [line for line in lines if line]


def summed_steps(found: Comparison) -> str | None:
    """For a table of ops, where its times are not those of the cause's sentence."""
    run = found.program
    if run and not run.stopped and "one step" in (found.cause or found.hidden_loss or ""):
        return f"The ops' times below are sums over all {run.steps:,} steps."
    return None


def used_by(case: str, users: Sequence[str]) -> str | None:
    """Nothing for one of the team's own cases, which is among the users of its op."""
    if not users or case in users:
        return None
    rest = len(users) - USERS_NAMED
    more = f" and {rest:,} more" * (rest > 0)
    return f"Your own code uses this op: {', '.join(users[:USERS_NAMED])}{more}."


def _one_line(text: str) -> str:
    """Users name their files, modules and profiler ranges."""
    return " ".join(printable(text).split())


def _native(found: Comparison) -> str | None:
    if not found.native:
        return found.native_missing
    more = [one for one in found.native if one.added_seconds > 0][:NATIVE_NAMED]
    less = [one for one in reversed(found.native) if one.added_seconds < 0][:1]
    parts = [
        f"{words} time in {' and '.join(map(_function, its))}"
        for words, its in [("more", more), ("less", less)]
        if its
    ]
    return f"Native code of {found.native_op or 'the whole case'}: {'; '.join(parts)}."


def _function(one: NativeChange) -> str:
    return f"{one.function} ({one.library})"


def _remedy(remedy: Remedy, found: Comparison) -> str:
    ratio = f"The ratio to {found.baseline} is then {interval(remedy)}"
    return f"Remedy: {remedy.description}. {ratio}, and {OUTPUTS[remedy.outputs]}."
