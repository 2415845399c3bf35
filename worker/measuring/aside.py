"""A comparison on the side, in new forks of the probes at hand. It gives no verdict of the run."""

from collections.abc import Mapping
from dataclasses import replace

from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Survey
from torchtrend.model.options import Options
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE
from torchtrend.worker.measuring.interleave import time_setup
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes

# It has the rounds that a verdict needs, however long they take.
MOST_ROUNDS, MOST_SECONDS = 24, 3.0


def results_of(case: Case, surveys: Mapping[str, Survey | None], options: Options) -> JobResults:
    """`surveys` has the two builds, the baseline first."""
    plain = replace(options, baseline=None, chosen_pairs=None, strict_same=False)
    results = JobResults([case], list(surveys), plain, [])
    for build, survey in surveys.items():
        results.change(case, build).survey = survey
    return results


def compare(probes: Probes, results: JobResults, turn_seconds: float) -> Comparison:
    deadline = probes.bench.now() + MOST_SECONDS
    for round in range(MOST_ROUNDS):
        probes.retire(results.builds)
        time_setup(probes, results, results.cases, round, turn_seconds)
        found = results.comparisons(results.cases[0])[0]
        late = round > ROUNDS_FOR_A_CHANGE and probes.bench.now() > deadline
        if found.verdict != "unsure" or late:
            break
    return found
