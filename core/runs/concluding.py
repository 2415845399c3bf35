"""The end of a job, and of its run."""

from collections.abc import Hashable, Mapping, Sequence

from sqlalchemy.orm import Session

from torchtrend.analysis.pairing import round_values
from torchtrend.analysis.summary import summarize
from torchtrend.cases import Case
from torchtrend.measurements import Record
from torchtrend.report import ACTIVE, State, Summary
from torchtrend.runs import linking
from torchtrend.store import jobs, results, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import RunRow


def conclude_if_done(session: Session, run: RunRow) -> None:
    """For a locked run. It fails only where nothing at all could be compared."""
    if run.state not in ACTIVE or not jobs.all_ended(session, run.id):
        return
    run.summaries = _summaries(session, run)
    if any(summary.cases for summary in run.summaries):
        runs.end(session, run, "finished")
    else:
        runs.end(session, run, "failed", _why_nothing(session, run))
    linking.link(session, run)


def end(session: Session, run: RunRow, state: State, error: str | None = None) -> None:
    """End a locked run early, and keep what it has measured."""
    runs.end(session, run, state, error)
    run.summaries = _summaries(session, run)
    linking.link(session, run)


def cancel(database: Database, run_id: int) -> None:
    """A run that has ended is left as it is."""
    with database.write() as session:
        run = runs.get(session, run_id, lock=True)
        if run.state in ACTIVE:
            end(session, run, "cancelled")


def summary(
    baseline: str,
    candidate: str,
    cases: Sequence[tuple[int, Case]],
    records: Mapping[tuple[str, str], Record],
) -> Summary:
    measured: list[dict[Hashable, float]] = []
    for job_id, case in cases:
        one, other = records.get((case.name, baseline)), records.get((case.name, candidate))
        if not one or not other or one.measurement.failure or other.measurement.failure:
            continue
        if values := round_values(one.samples, other.samples):
            measured.append({(job_id, round): value for round, value in values.items()})
    return summarize(baseline, candidate, measured, len(cases) - len(measured))


def _summaries(session: Session, run: RunRow) -> list[Summary]:
    cases, records = results.cases(session, run.id), results.records(session, run.id)
    used = {build for _, build in records}
    pairs = run.options.pairs([build.name for build in run.builds if build.name in used])
    return [summary(baseline, candidate, cases, records) for baseline, candidate in pairs]


def _why_nothing(session: Session, run: RunRow) -> str:
    if errors := [job.error for job in jobs.of_run(session, run.id) if job.error]:
        return errors[0]
    if any(comparison.error for comparison in results.comparisons(session, run.id)):
        return "No case ran in two builds."
    return "The budget ran out before a case was timed. Give the run a larger one."
