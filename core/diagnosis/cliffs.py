"""Between neighbouring sizes of a sweep, time that grows far faster than the work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from torchtrend.model.cases import Case
from torchtrend.model.findings import Cliff
from torchtrend.model.measurements import Measurement, Record
from torchtrend.stats.pairing import round_seconds

CLIFF = 4.0  # times the growth of the work
CLIFF_PAST_A_CACHE = 12.0  # memory can be ten times slower than the cache that was outgrown
CACHE_BYTES = 2**18, 2**29  # the range of data sizes in which some cache is outgrown
UNDECLARED_EXPONENT = 3  # with no `work`, a size may be the side of a matmul
UNDECLARED_CLIFF = 2.0  # and so much is allowed already that a cache needs no room of its own
MIN_ROUNDS = 3


def cliffs(cases: Sequence[Case], records: Mapping[str, Record]) -> Iterator[Cliff]:
    """Find the cliffs of one workload in one build. `records` goes by case name."""
    sweeps: dict[object, list[tuple[float, Case]]] = defaultdict(list)
    for case in cases:
        for name in case.params:
            if size := case.size(name):
                rest = tuple(item for item in case.params.items() if item[0] != name)
                sweeps[name, case.variant, rest].append((size, case))
    for sweep in sweeps.values():
        for (small, first), (large, second) in pairwise(sorted(sweep, key=lambda step: step[0])):
            if cliff := _cliff(first, second, large / small, records):
                yield cliff


def _cliff(first: Case, second: Case, step: float, records: Mapping[str, Record]) -> Cliff | None:
    before, after = records[first.name].measurement, records[second.name].measurement
    if not before.timing or not after.timing or before.failure or after.failure:
        return None
    past_a_cache = _may_outgrow_cache(before, after)
    if first.work and second.work:
        step = second.work / first.work
        limit = max(1.0, step) * (CLIFF_PAST_A_CACHE if past_a_cache else CLIFF)
    else:
        least = CLIFF**2 if past_a_cache else CLIFF
        limit = max(step**UNDECLARED_EXPONENT * UNDECLARED_CLIFF, least)
    ratio = after.timing.seconds / before.timing.seconds
    if ratio < limit or not _in_every_round(records[first.name], records[second.name], limit / 2):
        return None
    added = {
        name: timing.seconds - (before.phases[name].seconds if name in before.phases else 0.0)
        for name, timing in after.phases.items()
    }
    phase = max(added, key=added.__getitem__, default=None)
    explains = phase is not None and added[phase] > after.timing.seconds / 4
    return Cliff(
        second.name,
        after.build,
        smaller_case=first.name,
        ratio=ratio,
        growth=step,
        grown="work" if first.work and second.work else "size",
        phase=phase if explains else None,
    )


def _may_outgrow_cache(before: Measurement, after: Measurement) -> bool:
    small, large = (
        survey.input_bytes + (survey.peak_bytes or 0) if survey else 0
        for survey in (before.survey, after.survey)
    )
    return large > max(CACHE_BYTES[0], small * 1.1) and small < CACHE_BYTES[1]


def _in_every_round(before: Record, after: Record, ratio: float) -> bool:
    """True if every round shows the gap. Sizes do not take turns, so noise could make one."""
    small, large = (
        [seconds for sample in record.samples if (seconds := round_seconds(sample))]
        for record in (before, after)
    )
    if min(len(small), len(large)) < MIN_ROUNDS:
        return False
    return min(large) >= ratio * sorted(small)[len(small) // 2]
