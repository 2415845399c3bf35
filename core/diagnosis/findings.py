"""What variants, syncs, recompiling and the heap teach. Cliffs have a module of their own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.findings import (
    FasterVariant,
    HeldHeap,
    HiddenSync,
    Insight,
    Recompiles,
    VariantsDisagree,
)
from torchtrend.model.measurements import Measurement, Record
from torchtrend.model.results import Outputs
from torchtrend.stats.comparisons import paired_estimate
from torchtrend.stats.verdicts import VARIANT_THRESHOLD, judge_rounds


def variant_findings(
    cases: Sequence[Case], records: Mapping[str, Record], outputs: Callable[[str, str], Outputs]
) -> Iterator[Insight]:
    """Compare the variants of one set-up in one build. `records` and `outputs` go by case name."""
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
    # The reference is the first one written, of those that most others agree with.
    reference = max(timed, key=lambda a: sum(outputs(a.name, b.name) != "differ" for b in timed))
    odd = [case for case in timed if outputs(reference.name, case.name) == "differ"]
    for case in odd:
        yield VariantsDisagree(case.name, build, case.variant, reference.variant)
    sound = sorted((case for case in timed if case not in odd), key=lambda c: seconds[c.name])
    for position, case in enumerate(sound):
        best = next((c for c in sound[:position] if outputs(c.name, case.name) == "agree"), None)
        log_ratio = paired_estimate(records[best.name], records[case.name]) if best else None
        if best and log_ratio and judge_rounds(log_ratio, VARIANT_THRESHOLD) == "worse":
            ratio = math.exp(log_ratio.centre)
            yield FasterVariant(case.name, build, case.variant, best.variant, ratio)


def hidden_sync(measurement: Measurement, baseline: Measurement | None) -> Iterator[Insight]:
    if not measurement.survey or not (syncs := measurement.survey.syncs):
        return
    added = 0
    if baseline and baseline.survey and (before := baseline.survey.syncs) is not None:
        added = max(0, sum(sync.count for sync in syncs) - sum(sync.count for sync in before))
    since = baseline.build if baseline else None
    yield HiddenSync(measurement.case, measurement.build, syncs, added, since)


def recompiles(measurement: Measurement) -> Iterator[Insight]:
    if measurement.survey and measurement.survey.recompilations:
        yield Recompiles(measurement.case, measurement.build, measurement.survey)


def held_heap(held: Comparison, unheld: Comparison) -> Iterator[Insight]:
    """Find a slowdown that shows only where the allocator gives memory back, as it usually does."""
    if unheld.time_verdict == "worse" and held.ratio and (unheld.low or 0) > held.ratio:
        yield HeldHeap(held.case, held.candidate, held, unheld)
