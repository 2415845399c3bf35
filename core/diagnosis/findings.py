"""What variants, syncs, first calls and the heap teach. Cliffs have a module of their own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement, Outputs, Record, Survey
from torchtrend.model.report import Comparison, Finding
from torchtrend.stats.comparisons import paired_estimate
from torchtrend.stats.verdicts import VARIANT_THRESHOLD, decide

# A first call is timed once, so only a gross change is believed.
FIRST_CALL_RATIO, FIRST_CALL_SECONDS = 3.0, 0.1


def variant_findings(
    cases: Sequence[Case], records: Mapping[str, Record], outputs: Callable[[str, str], Outputs]
) -> Iterator[Finding]:
    """For the variants of one set-up in one build. `records` and `outputs` go by case name."""
    seconds = {
        case.name: timing.seconds
        for case in cases
        if (timing := records[case.name].measurement.timing)
        and not records[case.name].measurement.failure
    }
    timed = [case for case in cases if case.name in seconds]
    if len(timed) < 2:
        return
    build = records[timed[0].name].measurement.build
    # The first one written, of those that most others agree with.
    reference = max(timed, key=lambda a: sum(outputs(a.name, b.name) != "differ" for b in timed))
    odd = [case for case in timed if outputs(reference.name, case.name) == "differ"]
    for case in odd:
        message = f"{case.variant} does not compute the same result as {reference.variant}."
        yield Finding("variants_disagree", case.name, build, message)
    sound = sorted((case for case in timed if case not in odd), key=lambda c: seconds[c.name])
    for position, case in enumerate(sound):
        best = next((c for c in sound[:position] if outputs(c.name, case.name) == "agree"), None)
        found = paired_estimate(records[best.name], records[case.name]) if best else None
        if best and found and decide(found, VARIANT_THRESHOLD) == "slower":
            message = (
                f"{case.variant} takes {formatting.times(math.exp(found.centre))} times as long as "
                f"{best.variant}, with equal results."
            )
            yield Finding("faster_variant", case.name, build, message, variant=best.variant)


def hidden_sync(one: Measurement, baseline: Measurement | None) -> Iterator[Finding]:
    if not one.survey or not one.survey.syncs:
        return
    total = sum(sync.count for sync in one.survey.syncs)
    places = "; ".join(f"{sync.count} at {sync.line}" for sync in one.survey.syncs)
    news = ""
    if baseline and baseline.survey and baseline.survey.syncs is not None:
        before = sum(sync.count for sync in baseline.survey.syncs)
        if total > before:
            news = f", {total - before} of them new since {baseline.build}"
    message = (
        f"The host waits for the device {formatting.count(total, 'time')} a call{news}: {places}"
    )
    yield Finding("hidden_sync", one.case, one.build, message)


def first_call_grew(before: Survey | None, after: Survey | None) -> bool:
    if not before or not after:
        return False
    old, new = before.first_call_seconds, after.first_call_seconds
    return new >= max(old * FIRST_CALL_RATIO, old + FIRST_CALL_SECONDS)


def slow_first_call(one: Measurement, other: Measurement) -> Iterator[Finding]:
    """Not where every call is that much slower: the verdict says so already."""
    if not (one.survey and other.survey and one.timing and other.timing):
        return
    mine, theirs = one.survey.first_call_seconds, other.survey.first_call_seconds
    in_step = theirs * one.timing.seconds / other.timing.seconds
    if first_call_grew(other.survey, one.survey) and mine >= 2 * max(in_step, one.timing.seconds):
        message = (
            f"The first call takes {formatting.duration(mine)}, "
            f"against {formatting.duration(theirs)} in {other.build}; "
            f"later calls take {formatting.duration(one.timing.seconds)}."
        )
        yield Finding("slow_first_call", one.case, one.build, message)


def recompiles(one: Measurement) -> Iterator[Finding]:
    if one.survey and one.survey.recompilations:
        message = (
            f"The first call compiles {formatting.count(one.survey.graphs, 'graph')}, "
            f"and {one.survey.recompilations} more follow by call {one.survey.compiled_by_call:,}. "
            "TORCH_LOGS=recompiles says why."
        )
        yield Finding("recompiles", one.case, one.build, message)


def held_heap(held: Comparison, unheld: Comparison) -> Iterator[Finding]:
    """A slowdown that shows only where the allocator gives memory back, as it does by default."""
    if unheld.verdict == "slower" and held.ratio and (unheld.low or 0) > held.ratio:
        message = (
            f"It allocates more than in {held.baseline}, and holding the heap hides the cost: the "
            f"ratio is {formatting.interval(held)}, but {formatting.interval(unheld)} with the "
            "default allocator. Measure it with --no-hold-heap."
        )
        yield Finding("held_heap", held.case, held.candidate, message)
