"""What a job writes. Each write first proves that the job is still this attempt's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.catalog import reproducers
from torchtrend.catalog.variant_code import variant_code
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Record
from torchtrend.runs.masking import masked_case
from torchtrend.secrets import Secrets
from torchtrend.store import jobs, results, used_ops
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.environments import Opened
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.measuring.job_results import JobResults


class Saver:
    """Saves one attempt at a job.

    The database holds the results of one attempt at a time. Those of an earlier attempt stay until
    this one has measured more than it did, or has finished. One transaction then replaces them.
    """

    def __init__(self, heartbeat: Heartbeat, claim: Claim) -> None:
        self._heartbeat, self._claim = heartbeat, claim
        self._earlier_evidence = _evidence(list(claim.earlier.records.values()))
        self._has_saved = False
        self._environments: list[EnvironmentRow] = []

    def save_builds(self, opened: Opened, failed: Mapping[str, str]) -> None:
        self._environments = []
        for name in (build.name for build in self._claim.builds):
            error = self._heartbeat.secrets.mask(failed[name]) if name in failed else None
            row = EnvironmentRow(job_id=self._claim.job_id, build=name, error=error)
            if environment := opened.ready.get(name):
                row.facts, row.lock = environment.facts, environment.lock
            self._environments.append(row)
        if not self._earlier_evidence:
            self._heartbeat.write(lambda session: self._replace_builds(session, [], []))
            self._has_saved = True

    def save_results(
        self, measured: JobResults, notes: list[str], *, last: bool = False, finished: bool = False
    ) -> None:
        """`last` is for the attempt's last save, and `finished` if it has done all of the job."""
        if not (self._has_saved or finished or self._has_overtaken(measured)):
            return
        job_id, secrets = self._claim.job_id, self._heartbeat.secrets
        cases, samples = measured.changes()
        measurements = [
            measured.record(case, build).measurement for case in cases for build in measured.builds
        ]
        comparisons = [comparison for case in cases for comparison in measured.comparisons(case)]
        extra = [one for case in cases for one in measured.compared(case, measured.extra_pairs)]
        # Each time: after a cancel, nothing more can be written.
        findings = _findings_with_code(measured, secrets)
        shown_notes = list(dict.fromkeys(secrets.mask_each(notes)))
        used = measured.used_ops() if last else {}

        def write(session: Session) -> None:
            if self._has_saved:
                jobs.hold(session, self._claim, notes=shown_notes, findings=findings)
            else:
                self._replace_builds(session, shown_notes, findings)
            if [case.name for case in measured.cases] != [case.name for case in self._claim.cases]:
                stored_cases = [masked_case(case, secrets) for case in measured.cases]
                results.replace_cases(session, job_id, stored_cases)
            results.save_samples(session, job_id, samples)
            results.save_measurements(session, job_id, measurements)
            results.save_comparisons(session, job_id, comparisons)
            results.save_comparisons(session, job_id, extra, for_decision=True)
            used_ops.save(session, used)

        self._heartbeat.write(write)
        self._has_saved = True
        measured.mark_saved()
        if last:
            self._save_reproducers(measured)

    def _has_overtaken(self, measured: JobResults) -> bool:
        records = [measured.record(c, build) for c in measured.cases for build in measured.builds]
        return _evidence(records) > self._earlier_evidence

    def _replace_builds(self, session: Session, notes: list[str], findings: list[Finding]) -> None:
        """Store the builds as this attempt met them, in place of all that the job has stored."""
        jobs.hold(session, self._claim, notes=notes, findings=findings)
        results.forget(session, self._claim.job_id)
        for row in self._environments:
            results.save_environment(session, row)

    def _save_reproducers(self, measured: JobResults) -> None:
        """Now, while the files are as they were measured."""
        cases = [c for c in measured.cases if any(one.regressed for one in measured.comparisons(c))]
        programs = {
            case: self._heartbeat.secrets.mask(program)
            for case, program in reproducers(cases, self._claim.options).items()
        }

        def write(session: Session) -> None:
            jobs.hold(session, self._claim)
            results.save_reproducers(session, self._claim.job_id, programs)

        if programs:
            self._heartbeat.write(write)


def _evidence(records: Sequence[Record]) -> int:
    """How much an attempt has measured: its samples and its failures."""
    return sum(len(record.samples) + bool(record.measurement.failure) for record in records)


def _findings_with_code(measured: JobResults, secrets: Secrets) -> list[Finding]:
    cases = {case.name: case for case in measured.cases}
    found = measured.findings()
    # Once for all the builds and sizes of a workload.
    wanted = {(cases[f.case].workload, f.variant): cases[f.case] for f in found if f.variant}
    sources = {key: variant_code(case, key[1]) for key, case in wanted.items()}
    code = {key: source and secrets.mask(source) for key, source in sources.items()}
    return [
        replace(one, code=code[cases[one.case].workload, one.variant]) if one.variant else one
        for one in found
    ]
