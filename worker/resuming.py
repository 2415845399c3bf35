"""What a job that starts again can keep of its earlier attempt.

A set-up is kept whole or measured afresh, so the rounds of two attempts never mix in one verdict.
"""

from torchtrend.model.measurements import Record
from torchtrend.store.jobs import Earlier
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.results import Results, group_cases, rounds_needed

# These rest on the results of calls, which are not stored, so a resumed case brings them along.
RESUMED_FINDINGS = ("faster_variant", "variants_disagree")


def resume_decided(results: Results, earlier: Earlier, context: Context) -> None:
    """Take over the set-ups that were decided, if every build is exactly what it was then."""
    environments = {build: context.environments[build] for build in results.builds}
    if earlier.builds != {
        b: (e.facts.version, e.facts.git, e.lock) for b, e in environments.items()
    }:
        return
    stored = Results(results.cases, results.builds, results.options, results.extra_pairs)
    stored.records = {key: record for key, record in earlier.records.items() if _is_whole(record)}
    for cases in group_cases(results.cases):
        keys = [(case.name, build) for case in cases for build in results.builds]
        if all(key in stored.records for key in keys) and not rounds_needed(stored, cases):
            for key in keys:
                results.records[key] = record = stored.records[key]
                results.unsaved_samples += [(record.measurement, s) for s in record.samples]
                results.resumed.add(record.measurement.case)
    resumable = (finding for finding in earlier.findings if finding.kind in RESUMED_FINDINGS)
    results.findings += [finding for finding in resumable if finding.case in results.resumed]


def _is_whole(record: Record) -> bool:
    """True if the record was timed, and holds all that its first runs have to give."""
    measurement = record.measurement
    is_surveyed = measurement.calls and measurement.outputs
    return bool(record.samples and is_surveyed and not measurement.failure)
