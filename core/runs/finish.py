"""The end of a job, and of its run."""

from sqlalchemy.orm import Session

from torchtrend.history import ingest
from torchtrend.model.report import ACTIVE, State, Summary
from torchtrend.stats.summary import summarize_records
from torchtrend.store import jobs, results, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import RunRow


def finish_if_done(session: Session, run: RunRow) -> None:
    """End a locked run whose jobs have ended. It fails only if it has learnt nothing."""
    if run.state not in ACTIVE or not jobs.all_ended(session, run.id):
        return
    run.summaries = _summaries(session, run)
    is_timed = any(summary.cases for summary in run.summaries)
    if is_timed or any(c.newly_fails for c in results.comparisons(session, run.id)):
        runs.end(session, run, "finished")
    else:
        runs.end(session, run, "failed", _why_nothing(session, run))
    ingest.chart(session, run)


def end(session: Session, run: RunRow, state: State, error: str | None = None) -> None:
    """End a locked run early, and keep what it has measured."""
    runs.end(session, run, state, error)
    run.summaries = _summaries(session, run)
    ingest.chart(session, run)


def cancel(database: Database, run_id: int) -> State:
    """Cancel a run, unless it has ended. Return the state that it was in."""
    with database.write() as session:
        run = runs.get(session, run_id, lock=True)
        if (state := run.state) in ACTIVE:
            end(session, run, "cancelled")
    return state


def chart(database: Database, run_id: int) -> None:
    """Add a run to the history anew, after a migration has dropped what followed from it."""
    with database.write() as session:
        if not (run := runs.get(session, run_id, lock=True)).charted:
            ingest.chart(session, run)


def _summaries(session: Session, run: RunRow) -> list[Summary]:
    cases, records = results.cases(session, run.id), results.records(session, run.id)
    used = {build for _, build in records}
    pairs = run.options.pairs([build.name for build in run.builds if build.name in used])
    return [summarize_records(baseline, candidate, cases, records) for baseline, candidate in pairs]


def _why_nothing(session: Session, run: RunRow) -> str:
    if errors := [job.error for job in jobs.of_run(session, run.id) if job.error]:
        return errors[0]
    comparisons = results.comparisons(session, run.id)
    if any(comparison.failure for comparison in comparisons):
        return "No case ran in two builds."
    if any(comparison.throttled for comparison in comparisons):
        return "The card throttled throughout, so nothing was timed. Let it cool, and run again."
    return "The budget ran out before a case was timed. Give the run a larger one."
