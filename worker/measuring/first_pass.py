"""The first pass: a trial of each case, in one build at a time, and more where something moved."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, count, permutations

from torchtrend.diagnosis.findings import first_call_grew
from torchtrend.diagnosis.outputs import between_variants
from torchtrend.model.cases import Case
from torchtrend.stats.comparisons import memory_grew
from torchtrend.worker.measuring import confirming, lanes, uneven
from torchtrend.worker.measuring.attempts import Crowded, attempt
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes
from torchtrend.worker.measuring.trial import Patience, Seen

# Calls are watched for drift for so many stretches, or for a share of these seconds, up to a bound.
DRIFT_STRETCHES, ALL_DRIFT_SECONDS, SHARED_DRIFT_SECONDS = 3, 40.0, 1.0
GROWTH_SECONDS = 4.0


def run(in_lanes: Sequence[Probes], results: JobResults, budget_seconds: float | None) -> None:
    bench, started = in_lanes[0].bench, in_lanes[0].bench.now()
    trials = max(1, len(results.new_cases) * len(results.builds))
    seconds = uneven.stretch_seconds(trials)
    for_drift = max(
        DRIFT_STRETCHES * seconds, min(SHARED_DRIFT_SECONDS, ALL_DRIFT_SECONDS / trials)
    )
    patience = Patience(seconds, for_drift, GROWTH_SECONDS)
    _screen(in_lanes, results, patience)
    allowed = confirming.seconds(budget_seconds, bench.now() - started)
    confirming.run(in_lanes, results, patience, bench.now() + allowed)


def _screen(in_lanes: Sequence[Probes], results: JobResults, patience: Patience) -> None:
    numbers, too_large = count(1), []

    def visit(probes: Probes, case: Case, shared: bool = len(in_lanes) > 1) -> None:
        total = len(results.cases) - len(results.kept)
        probes.bench.progress(f"First calls, {min(next(numbers), total)} of {total}: {case.name}")
        for build in results.builds:
            try:
                seen = attempt(probes, results, case, build, patience, shared=shared)
            except Crowded:
                too_large.append(case)
                return
            if isinstance(seen, list):
                for variant in results.expand(case, seen):
                    visit(probes, variant, shared)
                return
            if seen:
                results.add_first_trial(case, build, seen)

    lanes.share(in_lanes, results.new_cases, visit)
    for case in too_large:
        visit(in_lanes[0], case, shared=False)


def suspects(results: JobResults) -> list[Case]:
    """Cases of which one observation says something bad. One is not enough to report it."""
    found = []
    for variants in results.grouped(lambda case: case.setup).values():
        if variants[0].name in results.kept:
            continue
        disagree = any(
            results.variant_outputs(build, one.name, other.name) == "differ"
            for build in results.builds
            for one, other in combinations(variants, 2)
        )
        found += [
            c for c in variants if results.check_outputs(c) or disagree or _costlier(results, c)
        ]
    return found


def look_again(bench: Bench, results: JobResults, cases: Sequence[Case]) -> None:
    """In fresh probes. Of a first call or a peak, the smaller is kept."""
    with lanes.open_lanes(bench, results.builds) as (probes,):
        for case in cases:
            bench.progress(f"A second look at {case.name}")
            for build in results.working(case):
                if isinstance(seen := attempt(probes, results, case, build, None), Seen):
                    _merge(results, case, build, seen)
            results.looked_twice.add(case.name)
            results.check_outputs(case)


def _costlier(results: JobResults, case: Case) -> bool:
    """In one observation. A case with further trials has had its second look at that."""
    measured = [results.record(case, build).measurement for build in results.builds]
    return any(
        memory_grew(a.survey, b.survey) or first_call_grew(a.survey, b.survey)
        for a, b in permutations(measured, 2)
        if min(a.trial_count, b.trial_count) < 2
    )


def _merge(results: JobResults, case: Case, build: str, again: Seen) -> None:
    measurement, first = results.change(case, build), results.digests[case.name, build]
    assert measurement.survey is not None
    # This probe may have imported and compiled already, which would spare its first call.
    spared = measurement.survey.imports or measurement.survey.graphs
    seconds = measurement.survey.first_call_seconds if spared else again.survey.first_call_seconds
    measurement.keep_smaller(replace(again.survey, first_call_seconds=seconds))
    repeats = between_variants(first, again.digest, results.options.device_type) == "agree"
    unstable = first.unstable or again.digest.unstable or not repeats
    results.digests[case.name, build] = replace(first, unstable=unstable)
