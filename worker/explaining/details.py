"""For a job's slower cases: the one-op reproducer, the native functions, and the commits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchtrend.diagnosis import causes
from torchtrend.diagnosis.native import of_kernels
from torchtrend.model.cases import Case
from torchtrend.model.causes import NativeChange, OpCall, OpChange, commits_link
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.explaining import minimal, native
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import Details, JobResults
from torchtrend.worker.measuring.loaded_case import held_bytes
from torchtrend.worker.measuring.probes import Probes

MOST_CASES = 40  # of a job. Each takes a few seconds
LEFT_OUT = f"only the {MOST_CASES} worst cases of a job get that. Run this one by itself"

CallsOf = Callable[[Case, str, OpChange], list[OpCall]]  # in a program, under one build


def look(bench: Bench, results: JobResults, calls_in_a_program: CallsOf | None = None) -> None:
    found = [
        (case, one)
        for case, one in results.worst_first()
        if one.losing_op or (one.verdict == "slower" and one.ops and not case.program)
    ]
    for _, one in found[MOST_CASES:]:
        results.add_details(one, replace(_commits(bench, one), minimal_missing=LEFT_OUT))
    if not (found := found[:MOST_CASES]):
        return

    def look_at(probes: Probes, slower: tuple[Case, Comparison]) -> None:
        case, one = slower
        bench.progress(f"Sampling the native code of {case.name}")
        calls = []
        if (op := one.losing_op) and calls_in_a_program:
            calls = calls_in_a_program(case, one.candidate, op)
        elif op:
            calls = minimal.calls_in_a_workload(probes, results, case, one.candidate, op)
        results.op_calls[one.key] = calls
        results.add_details(one, _details(probes, results, case, one, calls))

    builds = list(dict.fromkeys(build for _, one in found for build in one.pair))
    largest, _ = held_bytes(results, [case for case, _ in found])
    count = 1 if calls_in_a_program else lanes.how_many(bench, len(found), largest)
    with lanes.open_lanes(bench, builds, count) as in_lanes:
        lanes.share(in_lanes, found, look_at)


def _details(
    probes: Probes, results: JobResults, case: Case, found: Comparison, calls: Sequence[OpCall]
) -> Details:
    details, op = _commits(probes.bench, found), found.losing_op
    alone = minimal.verify(probes, results, case, found, calls) if op else "no one op is to blame"
    if isinstance(alone, str):
        details = replace(details, minimal_missing=alone)
    else:
        details = replace(details, minimal=alone.minimal)
    functions: list[NativeChange] | str
    if op and causes.is_on_device(found, pairs := results.profile_pairs(found)):
        seconds = op.baseline_seconds, op.candidate_seconds
        functions = of_kernels(pairs, [op.op, op.replaces or op.op], seconds)
    elif op and not isinstance(alone, str):
        # By itself the op gets all the samples, and no neighbour's new name is taken for its own.
        scale = op.added_seconds / (
            alone.minimal.candidate_seconds - alone.minimal.baseline_seconds
        )
        functions = native.sample(probes, alone.results, alone.case, alone.timed, scale)
    elif case.program or found.hidden_loss:
        functions = native.NOT_SAMPLED.format("the op could not be shown to be slower by itself")
    elif causes.is_on_device(found):
        functions = "No kernels are listed, because no one op is to blame."
    else:
        functions, op = native.sample(probes, results, case, found), None
    if isinstance(functions, str):
        return replace(details, native_missing=functions)
    return replace(details, native=functions, native_op=op.op if op else None)


def _commits(bench: Bench, found: Comparison) -> Details:
    before, after = (bench.environments[build].facts.git for build in found.pair)
    return Details(commits=commits_link(before, after))
