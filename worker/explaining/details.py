"""For a job's slower cases: the one-op reproducer, the native functions, and the commits."""

from dataclasses import replace

from torchtrend.diagnosis.native import of_kernels
from torchtrend.diagnosis.op_changes import shapes_vary
from torchtrend.diagnosis.profiles import is_on_device
from torchtrend.diagnosis.related import related_changes
from torchtrend.model.cases import Case
from torchtrend.model.causes import CompiledCodeCause, Diagnosis, NativeChange, commits_link
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.explaining import minimal, native
from torchtrend.worker.measuring.lanes import share_among_lanes
from torchtrend.worker.measuring.subject import CallsRequest, Lane, Subject
from torchtrend.worker.subjects.workloads.probes import Probes, open_probes

MAX_CASES = 40  # of a job, since each takes a few seconds
LEFT_OUT = f"only the {MAX_CASES} worst cases of a job get that. Run this one by itself"
MORE_CALLS = "its op is called more often, which one call of it cannot show"
IS_COMPILED = "its time is lost in compiled code, which no call of one op can show"
NEEDS_RANKS = "its op is a collective, which takes several ranks"

Slowdown = tuple[Case, Comparison]


def explain_slowdowns(subject: Subject[Lane]) -> None:
    context, results = subject.context, subject.results
    slowdowns = [
        (case, comparison)
        for case, comparison in results.worst_first()
        if comparison.losing_op
        or (comparison.is_slower and comparison.diagnosis.ops and subject.runs_in_probes)
    ]
    to_explain = [row for row in slowdowns if not _why_not_alone(row[1])][:MAX_CASES]
    explained = {comparison.key for _, comparison in to_explain}
    for comparison in (row for _, row in slowdowns if row.key not in explained):
        why = _why_not_alone(comparison) or LEFT_OUT
        diagnosis = replace(_from_profiles(subject, comparison), minimal_missing=why)
        results.add_diagnosis(comparison, diagnosis)
    if not (slowdowns := to_explain):
        return

    def record_op_calls(lane: Lane, slowdown: Slowdown) -> None:
        case, comparison = slowdown
        if op := comparison.losing_op:
            context.progress(f"Recording calls of {op.op} in {case.name}")
            varies = shapes_vary(op.op, results.profiles[comparison.key].pairs)
            request = CallsRequest(op.op, next(iter(op.shapes), ""), op.inside, varies)
            calls = subject.record_op_calls(lane, *slowdown, request)
            # A remedy may also replace the op where another calls it.
            if results.options.remedies and calls and all(call.op != op.op for call in calls):
                calls += subject.record_op_calls(lane, *slowdown, replace(request, nested=True))[:1]
            results.op_calls[comparison.key] = calls

    def explain(probes: Probes, slowdown: Slowdown) -> None:
        context.progress(f"Sampling the native code of {slowdown[0].name}")
        results.add_diagnosis(slowdown[1], _diagnose(subject, probes, *slowdown))

    builds = list(dict.fromkeys(build for _, row in slowdowns for build in row.pair))
    count = subject.count_lanes_for_causes(case for case, _ in slowdowns)
    with subject.open_lanes(builds, count) as lanes:
        share_among_lanes(context, lanes, slowdowns, record_op_calls)
    if not subject.runs_in_probes:  # an op by itself may be slow only as its program ran it
        worst = slowdowns[0][0]
        context = context.as_run_by({b: results.measurement(worst, b).program for b in builds})
    with open_probes(context, builds, count) as probe_lanes:
        share_among_lanes(context, probe_lanes, slowdowns, explain)


def _why_not_alone(comparison: Comparison) -> str | None:
    """Return why one call of the blamed op cannot show the slowdown, if that is known."""
    op = comparison.losing_op
    if isinstance(comparison.cause, CompiledCodeCause):
        return IS_COMPILED
    if op and op.is_collective:
        return NEEDS_RANKS
    return MORE_CALLS if op and op.runs_more_often and not op.inside else None


def _from_profiles(subject: Subject[Lane], comparison: Comparison) -> Diagnosis:
    """Return what takes no further run: the commits, and the op's kernels and their libraries."""
    before, after = (subject.context.environments[build].facts for build in comparison.pair)
    diagnosis = Diagnosis(commits=commits_link(before.git, after.git))
    op, pairs = comparison.losing_op, subject.results.profiles[comparison.key].pairs
    if op and any(sample.kernels for sample in pairs[0][1].ops):
        diagnosis = replace(diagnosis, related=related_changes(op, before, after, pairs))
    if op and is_on_device(comparison, pairs):
        seconds = op.baseline_seconds, op.candidate_seconds
        kernels = of_kernels(pairs, [op.op, op.replaces or op.op], seconds)
        diagnosis = replace(diagnosis, native=kernels, native_op=op.op)
    return diagnosis


def _diagnose(
    subject: Subject[Lane], probes: Probes, case: Case, comparison: Comparison
) -> Diagnosis:
    results, op, alone = subject.results, comparison.losing_op, None
    diagnosis = _from_profiles(subject, comparison)
    try:
        reproducer, alone = minimal.verify(probes, results, case, comparison)
        diagnosis = replace(diagnosis, minimal=reproducer)
    except minimal.NotReproduced as reason:
        diagnosis = replace(diagnosis, minimal_missing=str(reason))
    if diagnosis.native_op:  # its kernels stand for its native functions
        return diagnosis
    functions: list[NativeChange] | str
    if op and alone:
        # By itself the op gets all the samples, and no neighbour's new name is taken for its own.
        scale = op.added_seconds / alone.comparison.changes["time"].added
        functions = native.sample(probes, alone.results, alone.case, alone.comparison, scale)
    elif comparison.hides_a_loss or not subject.runs_in_probes:
        functions = native.NOT_SAMPLED.format("the op could not be shown to be slower by itself")
    elif is_on_device(comparison):
        functions = "No kernels are listed, because no one op is to blame."
    else:
        functions, op = native.sample(probes, results, case, comparison), None
    if isinstance(functions, str):
        return replace(diagnosis, native_missing=functions)
    return replace(diagnosis, native=functions, native_op=op.op if op else None)
