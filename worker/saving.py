"""What a job writes. Each write first proves that the job is still this attempt's."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.catalog import reproducers
from torchtrend.catalog.variant_code import variant_code
from torchtrend.model.report import Finding
from torchtrend.store import jobs, results, used_ops
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.environments import Opened
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.measuring.job_results import JobResults


def save_builds(line: Heartbeat, claim: Claim, opened: Opened, failed: Mapping[str, str]) -> None:
    def write(session: Session) -> None:
        jobs.hold(session, claim)
        for name in (build.name for build in claim.builds):
            row = EnvironmentRow(job_id=claim.job_id, build=name, error=failed.get(name))
            if environment := opened.ready.get(name):
                row.facts, row.lock = environment.facts, environment.lock
            results.save_environment(session, row)

    line.write(write)


def save_results(
    line: Heartbeat, claim: Claim, measured: JobResults, notes: list[str], *, last: bool = False
) -> None:
    cases, samples = measured.changes()
    measurements = [
        measured.record(c, build).measurement for c in cases for build in measured.builds
    ]
    comparisons = [comparison for case in cases for comparison in measured.comparisons(case)]
    extra = [one for case in cases for one in measured.compared(case, measured.extra_pairs)]
    findings = _with_code(measured)  # each time: after a cancel, nothing more can be written
    used = measured.used_ops() if last else {}

    def write(session: Session) -> None:
        jobs.hold(session, claim, notes=list(dict.fromkeys(notes)), findings=findings)
        if [case.name for case in measured.cases] != [case.name for case in claim.cases]:
            results.replace_cases(session, claim.job_id, measured.cases)
        results.save_samples(session, claim.job_id, samples)
        results.save_measurements(session, claim.job_id, measurements)
        results.save_comparisons(session, claim.job_id, comparisons)
        results.save_comparisons(session, claim.job_id, extra, for_decision=True)
        used_ops.save(session, used)

    line.write(write)
    measured.mark_saved()


def _with_code(measured: JobResults) -> list[Finding]:
    cases = {case.name: case for case in measured.cases}
    found = measured.findings()
    # Once for all the builds and sizes of a workload.
    wanted = {(cases[f.case].workload, f.variant): cases[f.case] for f in found if f.variant}
    code = {key: variant_code(case, key[1]) for key, case in wanted.items()}
    return [
        replace(one, code=code[cases[one.case].workload, one.variant]) if one.variant else one
        for one in found
    ]


def save_reproducers(line: Heartbeat, claim: Claim, measured: JobResults) -> None:
    """Now, while the files are as they were measured."""
    cases = [c for c in measured.cases if any(one.regressed for one in measured.comparisons(c))]
    programs = reproducers(cases, claim.options)

    def write(session: Session) -> None:
        jobs.hold(session, claim)
        results.save_reproducers(session, claim.job_id, programs)

    if programs:
        line.write(write)
