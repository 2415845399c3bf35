"""What a job writes. Each write first proves that the job is still this attempt's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from torchtrend.catalog import reproducers
from torchtrend.catalog.variant_code import variant_code
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Record
from torchtrend.runs.masking import masked_case
from torchtrend.secrets import Secrets
from torchtrend.store import jobs, used_ops
from torchtrend.store import results as store
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.findings import collect_findings
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.subject import Subject


class Saver:
    """Saves one attempt at a job.

    The database holds the results of one attempt at a time. Those of an earlier attempt stay until
    this one has measured more than it did, or has finished. One transaction then replaces them.
    """

    def __init__(self, heartbeat: Heartbeat, claim: Claim) -> None:
        self._heartbeat, self._claim = heartbeat, claim
        self._earlier_evidence = _count_evidence(claim.earlier.records.values())
        self._has_saved = False
        self._environments: list[EnvironmentRow] = []

    def save_builds(self, context: Context) -> None:
        self._environments, errors = [], context.build_errors
        for name in (build.name for build in self._claim.builds):
            error = context.secrets.mask(errors[name]) if name in errors else None
            row = EnvironmentRow(job_id=self._claim.job_id, build=name, error=error)
            if environment := context.environments.get(name):
                row.facts, row.lock = environment.facts, environment.lock
            self._environments.append(row)
        if not self._earlier_evidence:
            self._heartbeat.write(lambda session: self._replace_builds(session, [], []))
            self._has_saved = True

    def save_results(
        self, subject: Subject[Any], *, last: bool = False, finished: bool = False
    ) -> None:
        """Save what has changed. `last` ends the attempt, which has `finished` the job or not."""
        results, job_id, secrets = subject.results, self._claim.job_id, self._heartbeat.secrets
        has_overtaken = _count_evidence(results.records.values()) > self._earlier_evidence
        if not (self._has_saved or finished or has_overtaken):
            return
        cases = [case for case in results.cases if case.name in results.unsaved_cases]
        measurements = [results.measurement(c, build) for c in cases for build in results.builds]
        comparisons = [
            row for case in cases for row in subject.causes.comparisons(case, results.pairs)
        ]
        extra = [
            row for case in cases for row in subject.causes.comparisons(case, results.extra_pairs)
        ]
        # Findings go into every save, because nothing can be written after a cancel.
        findings = _findings_with_code(results, secrets)
        notes = list(dict.fromkeys(secrets.mask_each(subject.context.notes)))
        ops = subject.causes.used_ops() if last else {}

        def write(session: Session) -> None:
            if self._has_saved:
                jobs.hold(session, self._claim, notes=notes, findings=findings)
            else:
                self._replace_builds(session, notes, findings)
            if [case.name for case in results.cases] != [case.name for case in self._claim.cases]:
                masked = [masked_case(case, secrets) for case in results.cases]
                store.replace_cases(session, job_id, masked)
            store.save_samples(session, job_id, results.unsaved_samples)
            store.save_measurements(session, job_id, measurements)
            store.save_comparisons(session, job_id, comparisons)
            store.save_comparisons(session, job_id, extra, for_decision=True)
            used_ops.save(session, ops)

        self._heartbeat.write(write)
        self._has_saved = True
        results.unsaved_cases, results.unsaved_samples = set(), []
        if last:
            self._save_reproducers(results)

    def _replace_builds(self, session: Session, notes: list[str], findings: list[Finding]) -> None:
        """Store the builds as this attempt met them, in place of all that the job has stored."""
        jobs.hold(session, self._claim, notes=notes, findings=findings)
        store.forget(session, self._claim.job_id)
        for row in self._environments:
            store.save_environment(session, row)

    def _save_reproducers(self, results: Results) -> None:
        """Store a script for each case that regressed, while its files are as measured."""
        cases = [
            case
            for case in results.cases
            if any(comparison.regressed for comparison in results.compare(case, results.pairs))
        ]
        scripts = reproducers(cases, self._claim.options)
        masked = {case: self._heartbeat.secrets.mask(script) for case, script in scripts.items()}

        def write(session: Session) -> None:
            jobs.hold(session, self._claim)
            store.save_reproducers(session, self._claim.job_id, masked)

        if masked:
            self._heartbeat.write(write)


def _count_evidence(records: Iterable[Record]) -> int:
    """Return how much an attempt has measured: its samples and its failures."""
    return sum(len(record.samples) + bool(record.measurement.failure) for record in records)


def _findings_with_code(results: Results, secrets: Secrets) -> list[Finding]:
    cases, findings = {case.name: case for case in results.cases}, collect_findings(results)
    # A variant's source is read once for all the builds and sizes of its workload.
    variants = {(cases[f.case].workload, f.variant): cases[f.case] for f in findings if f.variant}
    sources = {key: variant_code(case, key[1]) for key, case in variants.items()}
    code = {key: source and secrets.mask(source) for key, source in sources.items()}
    return [
        replace(f, code=code[cases[f.case].workload, f.variant]) if f.variant else f
        for f in findings
    ]
