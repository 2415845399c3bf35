"""Rounds with the default allocator, for cases in which holding the heap may hide a slowdown."""

import math
from dataclasses import replace

from torchtrend.diagnosis import findings
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.measuring import aside, lanes
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes

FAULT_SECONDS = 1e-6  # a page fault at its dearest, on a virtual machine
MORE_FAULTS, MORE_FAULTS_SHARE = 64, 0.2  # a call; fewer are chance
TURN_SECONDS, ALL_SECONDS = 0.03, 20.0


def look(bench: Bench, results: JobResults) -> None:
    """Those with the most to hide go first, for as long as there is time."""
    suspects = [
        (share, case, held)
        for case in results.cases
        for held in results.compared(case, results.pairs)
        if (share := _at_stake(results, case, held))
    ]
    if not suspects or not results.options.hold_heap or bench.machine.card:
        return
    with lanes.open_lanes(bench, results.builds) as (probes,):
        deadline = bench.now() + ALL_SECONDS
        for _, case, held in sorted(suspects, key=lambda suspect: -suspect[0]):
            if bench.now() < deadline:
                bench.progress(f"Measuring {case.name} without holding the heap")
                results.hidden += findings.held_heap(held, _unheld(probes, results, case, held))


def _at_stake(results: JobResults, case: Case, held: Comparison) -> float:
    """The share of a call that its further page faults could cost, where that matters."""
    if not held.baseline_seconds or not held.ratio or held.is_slower:
        return 0.0
    before, after = (results.faults[case.name, build] for build in held.pair)
    share = (after - before) * FAULT_SECONDS / held.baseline_seconds
    more = after - before >= max(MORE_FAULTS, MORE_FAULTS_SHARE * before)
    return share * (
        more and share >= (held.threshold or 0) and results.call_limit(case) == math.inf
    )


def _unheld(probes: Probes, results: JobResults, case: Case, held: Comparison) -> Comparison:
    surveys = {build: results.record(case, build).measurement.survey for build in held.pair}
    apart = aside.results_of(case, surveys, replace(results.options, hold_heap=False))
    apart.cycles = results.cycles
    return aside.compare(probes, apart, TURN_SECONDS)
