"""Any two builds of one run: their comparisons, their mean, and the evidence that is lacking."""

from sqlalchemy.orm import Session

from torchtrend.catalog.programs import COMMAND_NAME
from torchtrend.diagnosis.causes import explain
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Gap, GapKind
from torchtrend.model.report import ACTIVE, Summary
from torchtrend.stats.comparisons import compare
from torchtrend.stats.summary import summarize_records
from torchtrend.store import jobs, results, runs
from torchtrend.store.tables import RunRow


def comparisons_in_run(
    session: Session, run: RunRow, baseline: str, candidate: str
) -> list[Comparison]:
    """Return the stored comparisons of two builds, or else work them out from raw samples."""
    if stored := results.comparisons(session, run.id, (baseline, candidate)):
        return stored
    if stored := results.comparisons(session, run.id, (candidate, baseline)):
        return [comparison.mirrored() for comparison in stored]
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    comparisons, options = [], run.options
    for _, case in results.cases(session, run.id):
        before, after = records.get((case.name, baseline)), records.get((case.name, candidate))
        if before and after:
            threshold = options.threshold_of(case.name)
            plain = compare(case, before, after, threshold, options.strict_same)
            comparisons.append(explain(plain, before.measurement.survey, after.measurement.survey))
    return comparisons


def summary_in_run(session: Session, run: RunRow, baseline: str, candidate: str) -> Summary:
    for summary in run.summaries:
        if (summary.baseline, summary.candidate) == (baseline, candidate):
            return summary
        if (summary.candidate, summary.baseline) == (baseline, candidate):
            ratio, low, high = (
                size and 1 / size for size in (summary.ratio, summary.high, summary.low)
            )
            return Summary(baseline, candidate, ratio, low, high, summary.cases, summary.left_out)
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    return summarize_records(baseline, candidate, results.cases(session, run.id), records)


def gaps_of_run(session: Session, run: RunRow, baseline: str, candidate: str) -> list[Gap]:
    """Return why the run can give no all-clear for two builds, whatever its comparisons say."""
    run_jobs = jobs.of_run(session, run.id)
    states = {job.state for job in run_jobs}
    if run.state in ACTIVE:
        idle: GapKind = "queued" if run.state == "queued" else "waiting"
        return [Gap("running" if "running" in states else idle)]
    unusable = unusable_builds(session, run)
    ends = (name for name in (baseline, candidate) if name in unusable)
    gaps = [Gap("unusable_build", name, reason=unusable[name]) for name in ends]
    if any(job.disk_full for job in run_jobs):
        gaps.append(Gap("disk_full"))
    if run.state == "cancelled":
        gaps.append(Gap("cancelled"))
    elif not gaps and "failed" in states:
        gaps.append(Gap("failed" if run.state == "failed" else "partly_failed"))
    if run.unreadable:
        gaps.append(Gap("unreadable_file"))
    return gaps


def typed_command(session: Session, run_id: int) -> Case | None:
    """Return the case of the run's command after `--`, if it has one."""
    cases = (case for _, case in results.cases(session, run_id))
    return next((case for case in cases if case.program and case.name == COMMAND_NAME), None)


def unusable_builds(session: Session, run: RunRow) -> dict[str, str]:
    """Return, by name, why builds could not be resolved, or why a job could not open them."""
    met = results.builds_met(session, [run.id])[run.id]
    problems = {build.name: build.problem for build in run.builds if build.problem}
    return {name: error for name, _, error in met if error} | problems
