"""Further trials, each in a fresh probe, for cases in which the first left a metric undecided."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchtrend.model.cases import Case
from torchtrend.model.changes import Change
from torchtrend.model.measurements import Measurement
from torchtrend.stats import metrics
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.attempts import attempt
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import held_bytes
from torchtrend.worker.measuring.probes import Probes
from torchtrend.worker.measuring.trial import PLACES, Patience, Seen

# They may take this share of a budget, or with none so many times as long as the first trials took.
BUDGET_SHARE, FIRST_PASSES = 0.15, 4
BUDGETED_SECONDS, UNBUDGETED_SECONDS = 20.0, 120.0  # but always this long
# Of the first trial's time for growing memory. A cache gets longer to fill. Once memory has grown
# even for that long, only its rate is left to learn.
FOR_A_CACHE, FOR_A_RATE = 2, 0.1


def seconds(budget_seconds: float | None, first_pass_seconds: float) -> float:
    if budget_seconds is None:
        return max(UNBUDGETED_SECONDS, FIRST_PASSES * first_pass_seconds)
    return max(BUDGETED_SECONDS, BUDGET_SHARE * budget_seconds)


def run(in_lanes: Sequence[Probes], results: JobResults, first: Patience, deadline: float) -> None:
    """The largest changes for the worse go first."""

    def confirm(probes: Probes, case: Case) -> None:
        while (builds := _wanting(results, case)) and probes.bench.now() < deadline:
            probes.bench.progress(f"Confirming first calls and memory: {case.name}")
            for build in random.sample(builds, len(builds)):
                patience = _patience(results.record(case, build).measurement, first)
                probes.retire([build])
                if isinstance(seen := attempt(probes, results, case, build, patience), Seen):
                    _add(results.change(case, build), seen)

    def floors_added(case: Case) -> float:
        return max(change.added / change.floor for _, change in _undecided(results, case))

    moved = [case for case in results.new_cases if _wanting(results, case)]
    fit = lanes.how_many(in_lanes[0].bench, len(results.cases), held_bytes(results, moved)[0])
    lanes.share(in_lanes[:fit], sorted(moved, key=floors_added, reverse=True), confirm)


def _undecided(results: JobResults, case: Case) -> Iterator[tuple[list[Measurement], Change]]:
    for pair in results.pairs + results.extra_pairs:
        if set(pair) <= set(results.working(case)):
            both = [results.record(case, build).measurement for build in pair]
            changes = metrics.changes(both[0], both[1], results.options.strict_same)
            yield from ((both, change) for change in changes if metrics.wants_trials(change))


def _wanting(results: JobResults, case: Case) -> list[str]:
    """Of each undecided pair, the builds that have had the fewest trials."""
    wanting = set()
    for both, _ in _undecided(results, case):
        fewest = min(one.trial_count for one in both)
        wanting |= {one.build for one in both if one.trial_count == fewest < metrics.MAX_TRIALS}
    return sorted(wanting)


def _patience(measurement: Measurement, first: Patience) -> Patience:
    growths = (measurement.trials.get(growth, []) for _, growth in PLACES.values())
    leaks = any(len(its) > 1 and its[1].value for its in growths)
    return replace(first, growth=first.growth * (FOR_A_RATE if leaks else FOR_A_CACHE))


def _add(measurement: Measurement, seen: Seen) -> None:
    for metric, one in seen.trials.items():
        measurement.trials.setdefault(metric, []).append(one)
    assert measurement.survey is not None
    measurement.survey = replace(measurement.survey, imports=seen.survey.imports)  # a warm disk
    measurement.keep_smaller(seen.survey)
