"""What a job that starts again can keep of its earlier attempt.

A set-up is kept whole or measured afresh, so the rounds of two attempts never mix in one verdict.
"""

from torchtrend.store.jobs import Earlier
from torchtrend.worker.environments import Opened
from torchtrend.worker.measuring.job_results import JobResults


def keep_decided(results: JobResults, earlier: Earlier, opened: Opened) -> None:
    """Only where every build is exactly what it was then."""
    met = {build: opened.ready[build] for build in results.builds}
    if earlier.builds != {
        b: (one.facts.version, one.facts.git, one.lock) for b, one in met.items()
    }:
        return
    then = JobResults(results.cases, results.builds, results.options, results.extra_pairs)
    for cases in results.grouped(lambda case: case.setup).values():
        records = [earlier.records.get((c.name, build)) for c in cases for build in results.builds]
        sound = [
            one
            for one in records
            if one and one.samples and one.measurement.calls and not one.measurement.failure
        ]
        if len(sound) == len(records):
            then.keep(sound, [])
            if not then.needs(cases):
                results.keep(sound, earlier.findings)
