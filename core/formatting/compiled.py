"""How the causes of compiled code read."""

from collections.abc import Sequence

from torchtrend.formatting.units import count, duration
from torchtrend.model.causes import CompiledCodeCause, CompileTimeCause

SHOWN = 4  # of ops and of lines
STAGES = {
    "tracing": "Dynamo's tracing takes",
    "autograd": "AOTAutograd and its passes take",
    "inductor": "Inductor's lowering, scheduling and code generation take",
    "kernels": "Compiling the generated kernels takes",
    "processor": "Inductor's trials of the processor's instruction sets take",
}
CHANGES = {
    "breaks": "The graph breaks anew at {lines}, which leaves {graphs}, against {old}: {reason}",
    "recompiles": "The function at {lines} is compiled {new} times, against {old}{guard}",
    "recompile_limit": "The function at {lines} reaches the limit of {new} compilations, and then "
    "runs uncompiled{guard}",
    "fusion": "A fusion is lost: {ops}{at} now run in {new} loops, against {old}",
    "fallback": "Inductor no longer generates code for {ops}{at}, and falls back on torch's op",
    "kernel": "The time is in generated code{of}{at}",
    "guards": "Its guards take longer to check",
    "wrappers": "The code around its compiled graphs takes longer",
}


def compiled_change(cause: CompiledCodeCause) -> str:
    old, new = cause.counts or (0, 0)
    lines, ops = _some(cause.lines), _some(cause.ops)
    text = CHANGES[cause.what].format(
        lines=lines,
        at=f" at {lines}" if lines else "",
        ops=ops,
        of=f" for {ops}" if ops else "",
        old=old,
        new=new,
        graphs=count(new, "graph"),
        reason=(cause.reason or "").removesuffix("."),
        guard=f". This guard fails: {cause.reason}" if cause.reason else "",
    )
    return f"{text}."


def compile_time(cause: CompileTimeCause) -> str:
    sentences = [
        f"It compiles {count(cause.candidate_graphs, 'graph')}, against {cause.baseline_graphs}."
    ]
    if cause.more_graphs:
        sentences.append(compiled_change(cause.more_graphs))
    if cause.stage and cause.stage_seconds:
        before, after = map(duration, cause.stage_seconds)
        sentences.append(f"{STAGES[cause.stage]} {after}, against {before}.")
    return " ".join(sentences)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(names[:SHOWN]) + more
