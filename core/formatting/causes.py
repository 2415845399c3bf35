"""How causes, native code and remedies read."""

from dataclasses import replace

from torchtrend.formatting.changes import amount
from torchtrend.formatting.compiled import compile_time, compiled_change
from torchtrend.formatting.units import change, count, duration, interval, printable
from torchtrend.model.causes import (
    ON_THE_CARD,
    Attempt,
    CompiledCodeCause,
    CompileTimeCause,
    Diagnosis,
    Gain,
    HiddenLoss,
    ImportCause,
    Minimal,
    OpCause,
    OpChange,
    OverheadCause,
    PartCause,
    RecordedCause,
    Remedy,
    UnknownCause,
    WaitCause,
)
from torchtrend.model.comparisons import Comparison
from torchtrend.model.compilations import WRAPPERS
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import Regression

OUTPUTS = {
    "agree": "the results agree",
    "differ": "the results DIFFER",
    "unchecked": "the results were not compared",
}
OUTCOMES = {"no_gain": "no gain seen", "unsure": "unsure", "failed": "did not run"}
TRIGGERS = {
    "shape": ("once for each new shape of its input", "With the same shape again"),
    "threads": ("when it has several threads", "With one thread"),
}
WAITS = {
    "loader": " for its loader",
    "rank": " for another rank",
    "disk": " for a disk",
    "other": "",
}
UNKNOWN_CAUSES = {
    "old_torch": "The cause is not available: {builds} is older than torch 1.13",
    "no_memory": "No cause is known: there was no memory to profile two builds",
    "rare_calls": "No cause is known: its slow calls are too rare to profile",
    "profiling_failed": "No cause is known: profiling {builds} failed",
    "few_profiles": "No cause is known: it ended before enough profiles had been taken",
    "noisy_profiles": "No cause is known: no op stands out from the noise of the profiles",
    "profiles_disagree": "No cause is known: the profiles of whole runs do not agree on an op",
    "spread": "The time is spread over many ops",
    "not_in_profile": "{seconds} is not explained by the profile",
    "too_small": "No cause is known: neither its steps nor its imports hold most of the change, "
    "and the rest is too small to show in a profile",
}


def cause(comparison: Comparison, metric: Metric | None = None) -> str | None:
    """Return why a metric got worse, or by default why the case lost time."""
    metric = metric or comparison.profiled_metric
    match known := comparison.causes.get(metric):
        case RecordedCause(hidden=False):
            return known.text
        case ImportCause():
            return _imports(known, metric)
        case CompileTimeCause():
            return _one_line(compile_time(known))
        case CompiledCodeCause():
            return _compiled(comparison, known)
        case WaitCause():
            return _wait(known)
        case PartCause():
            return _part(known)
        case OpCause() | OverheadCause() | UnknownCause():
            return _lost_time(comparison, known)
    return None


def hidden_loss(comparison: Comparison) -> str | None:
    """Return the op that got slower in a case that did not, with the gain that hides it."""
    known = comparison.cause
    if isinstance(known, HiddenLoss):
        loss = ", ".join(filter(None, [op_change(known.op), op_place(known.op)]))
        return f"A gain hides a loss. {loss}; {_gain(known.gain)}.{_of_one_step(comparison)}"
    return known.text if isinstance(known, RecordedCause) and known.hidden else None


def op_change(op: OpChange) -> str:
    """Return an op with its two times, such as "aten::sort on [32, 1024]: 900 µs → 1.20 ms"."""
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
    """Return where an op is called, such as "at model.py:41 in Net.head", if that is known."""
    words = ["in the backward pass of" if op.backward else "at", op.source] if op.source else []
    if op.other_sources:
        words.append(f"and {count(len(op.other_sources), 'other line')}")
    if op.module:
        words.append(f"in {op.module}")
    return _one_line(" ".join(words))


def op_share(op: OpChange) -> str:
    return "" if op.share is None else f"{op.share * 100:.0f} %"


def sampled_time(seconds: float) -> str:
    return duration(seconds) if seconds else "0"


def attempt(tried: Attempt) -> str:
    return f"{tried.description} ({OUTCOMES[tried.outcome]})"


def cause_details(comparison: Comparison) -> list[str]:
    """Return a line each on the native code, the best remedies and the minimal reproducer."""
    diagnosis = comparison.diagnosis
    lines = [_native_code(diagnosis), *related_changes(diagnosis)]
    lines += (
        f"Remedy: {remedy.description}. The ratio to {comparison.baseline} is then "
        f"{interval(remedy)}, and {remedy_results(remedy)}."
        for remedy in diagnosis.remedies[:3]
    )
    if diagnosis.minimal:
        lines.append(minimal(diagnosis.minimal))
    if diagnosis.tried and not diagnosis.remedies:
        lines.append(f"No remedy was found. Tried: {'; '.join(map(attempt, diagnosis.tried))}.")
    return [line for line in lines if line]


def minimal(reproducer: Minimal) -> str:
    slower = f"The op is {change(reproducer.ratio)} in a minimal reproducer"
    if reproducer.trigger == "call":
        return f"{slower}, at each call."
    when, without = TRIGGERS[reproducer.trigger]
    return f"{slower}, {when}. {without}, its ratio is {reproducer.ratio_without:.2f}."


def remedy_results(remedy: Remedy) -> str:
    apart = ", apart from the random numbers that a seed gives" if remedy.other_draws else ""
    return OUTPUTS[remedy.outputs] + apart


def remedy_code_title(remedy: Remedy) -> str:
    return f"To {remedy.description}, put this at the top of the program"


def related_changes(diagnosis: Diagnosis) -> list[str]:
    """Return a line for each changed library or default of the blamed op, which proves nothing."""
    return [
        _one_line(f"Also changed for this op: {each.name} {each.before} → {each.after}.")
        + (f" To set it back: {_one_line(each.switch)}" if each.switch else "")
        for each in diagnosis.related
    ]


def summed_steps(comparison: Comparison) -> str | None:
    """Return a note for a table of ops whose times are not those of the cause's one step."""
    steps = comparison.profiled_steps
    return f"The ops' times below are sums over all {steps:,} steps." if steps > 1 else None


def used_by(of: Comparison | Regression) -> str | None:
    """Return which of the team's own cases use the op of another case."""
    # A program's ops are its own, and the history may know it by another name than its run does.
    is_about_an_op = not of.own or isinstance(of, Regression) or of.op
    if not (is_about_an_op and (users := [name for name in of.used_by if name != of.case])):
        return None
    more = f" and {len(users) - 2:,} more" if len(users) > 2 else ""
    return f"Your own code uses this op: {', '.join(users[:2])}{more}."


def _lost_time(comparison: Comparison, known: OpCause | OverheadCause | UnknownCause) -> str:
    clauses: list[str] = []
    if isinstance(known, OpCause):
        clauses += map(_blamed_op, known.ops)
        if known.gain:
            clauses.append(f"{_gain(known.gain)}, which hides part of that")
    match rest := known.rest if isinstance(known, OpCause) else known:
        case UnknownCause():
            builds, seconds = " and ".join(rest.builds), duration(rest.seconds)
            clauses.append(UNKNOWN_CAUSES[rest.why].format(builds=builds, seconds=seconds))
        case OverheadCause():
            clauses.append(f"{duration(rest.seconds)} is outside any op")
            if not comparison.piling_up:  # which costs time too, so that a guess could be wrong
                clauses[-1] += " (Python overhead, or code that is not torch's)"
    if known.phase:
        clauses.append(f"mostly in the {known.phase} phase")
    text = f"{'; '.join(clauses)}."
    if comparison.piling_up:  # fresh memory and longer lists slow other ops too
        harm = METRICS[comparison.piling_up[0].metric].harm
        text = f"It {harm}, which may be why it is slower. {text}"
    if not isinstance(known, UnknownCause) or known.seconds:
        return f"{text}{_of_one_step(comparison)}"
    return f"{text} {known.error}" if known.error else text


def _compiled(comparison: Comparison, known: CompiledCodeCause) -> str:
    text = _one_line(compiled_change(known))
    if known.op is None:
        return text
    # Its line would be the one that calls the compiled function, and its shapes one kernel's name.
    op = replace(known.op, shapes=[], source=None, other_sources=[], module=None)
    if op.op == WRAPPERS:  # of which each release marks other ones
        op = replace(op, baseline_calls=0, candidate_calls=0)
    return f"{text} In the profile, {_blamed_op(op)}.{_of_one_step(comparison)}"


def _of_one_step(comparison: Comparison) -> str:
    if comparison.profiled_metric == "outside_steps":
        return " Those are its times outside the steps of a plain run."
    return " Those are the times of one step." if comparison.profiled_metric == "step" else ""


def _wait(known: WaitCause) -> str:
    place = f" at {_one_line(known.wait.source)}" if known.wait.source else ""
    before, after = (amount("step", s) for s in (known.baseline_seconds, known.candidate_seconds))
    return f"It waits{WAITS[known.wait.on]}{place}: {before} → {after} of each step."


def _part(known: PartCause) -> str:
    before, after = known.baseline, known.candidate
    times = f"{amount('time', max(0.0, before.seconds))} → {amount('time', after.seconds)}"
    place, counts = _one_line(after.source), (f"{before.count:,.0f}", f"{after.count:,.0f}")
    how_often = counts[1] if counts[0] == counts[1] else " → ".join(counts)
    if after.kind == "branch":
        return f"The branch at {place} takes {times} in a plain run (times taken: {how_often})."
    if after.kind == "epochs":
        return f"Beside its steps, the loop at {place} takes {times} in a plain run."
    return f"The loop at {place} takes {times} in a plain run (passes: {how_often})."


def _blamed_op(op: OpChange) -> str:
    share = f"{op_share(op)} of the time added" if (op.share or 0) < 0.995 else None
    text = ", ".join(filter(None, [op_change(op), share, op_place(op)]))
    return f"{text} (a collective, so with any wait for slower ranks)" if op.is_collective else text


def _gain(gain: Gain) -> str:
    others = f" and {count(len(gain.ops) - 1, 'other op')}" if len(gain.ops) > 1 else ""
    return f"{gain.ops[0]}{others} took {duration(gain.seconds)} less"


def _imports(imports: ImportCause, metric: Metric) -> str:
    if metric == "time":
        return "Most of the time is added by imports."
    figures = f"{amount(metric, imports.candidate)}, against {amount(metric, imports.baseline)}"
    if imports.module:
        return f"Importing {imports.module} takes {figures}."
    return f"Imports take {figures}; the largest is {imports.largest}."


def _one_line(text: str) -> str:
    """Return the text fit to show. Users name their files, modules and profiler ranges."""
    return " ".join(printable(text).split())


def _kernels(diagnosis: Diagnosis) -> str:
    kept = [k for k in diagnosis.native if k.baseline_seconds and k.candidate_seconds]
    groups = {
        "{} came": [k for k in diagnosis.native if not k.baseline_seconds],
        "{} went": [k for k in reversed(diagnosis.native) if not k.candidate_seconds],
        "more time in {}": [k for k in kept if k.added_seconds > 0],
        "less time in {}": [k for k in reversed(kept) if k.added_seconds < 0],
    }
    clauses = (
        words.format(" and ".join(kernel.function for kernel in kernels[:2]))
        for words, kernels in groups.items()
        if kernels
    )
    return f"Kernels of {diagnosis.native_op}: {'; '.join(clauses)}."


def _native_code(diagnosis: Diagnosis) -> str | None:
    if not diagnosis.native:
        return diagnosis.native_missing
    if diagnosis.native[0].library == ON_THE_CARD:
        return _kernels(diagnosis)
    named = [(f"{n.function} ({n.library})", n.added_seconds) for n in diagnosis.native]
    slower = [name for name, added in named if added > 0][:2]
    faster = [name for name, added in named if added < 0][-1:]
    clauses = [
        f"{direction} time in {' and '.join(names)}"
        for direction, names in [("more", slower), ("less", faster)]
        if names
    ]
    return f"Native code of {diagnosis.native_op or 'the whole case'}: {'; '.join(clauses)}."
