"""Runs: adding, finding and ending them."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, case, exists, func, insert, select, update
from sqlalchemy.orm import Session, aliased

from torchtrend import __version__
from torchtrend.errors import NotFoundError
from torchtrend.model.cases import Case
from torchtrend.model.decisions import Decision
from torchtrend.model.report import ACTIVE, State
from torchtrend.store.columns import now
from torchtrend.store.rows import with_id
from torchtrend.store.tables import CaseRow, JobRow, RunRow


def add(session: Session, run: RunRow, jobs: Sequence[Sequence[Case]]) -> None:
    """Store a run and its jobs, which share its budget by their number of cases."""
    budget, total = run.options.budget_seconds, sum(map(len, jobs))
    run.cases, run.version = total, __version__
    session.add(run)
    session.flush()
    for cases in jobs:
        job = JobRow(run_id=run.id, budget_seconds=budget and budget * len(cases) / total)
        session.add(job)
        session.flush()
        add_cases(session, job.id, cases)


def adopt_unfinished(session: Session) -> None:
    """Let this version's workers measure the runs that were planned before an upgrade."""
    session.execute(update(RunRow).where(RunRow.state.in_(ACTIVE)).values(version=__version__))


def add_cases(session: Session, job_id: int, cases: Sequence[Case]) -> None:
    rows = [
        {"name": case.name, "position": at, "revision": case.revision, "op": case.op, "case": case}
        for at, case in enumerate(cases)
    ]
    session.execute(insert(CaseRow), [{"job_id": job_id, **row} for row in rows])


def get(session: Session, run_id: int, *, lock: bool = False) -> RunRow:
    """Return a run. Whoever changes the state of a run or of its jobs must `lock` it."""
    return with_id(session, RunRow, "run", run_id, lock=lock)


def versions(session: Session) -> set[str]:
    """Return the versions of torch that recent runs asked for."""
    return {build.version for run in newest(session, 50) for build in run.builds if build.version}


def with_key(session: Session, idempotency_key: str) -> RunRow | None:
    return session.scalar(select(RunRow).where(RunRow.idempotency_key == idempotency_key))


def with_times(session: Session, created_at: datetime, finished_at: datetime) -> int | None:
    """Return the id of the run that has these times. To the microsecond, no other has both."""
    times = {"created_at": created_at, "finished_at": finished_at}
    return session.scalar(select(RunRow.id).filter_by(**times).limit(1))


def is_newer(run: RunRow) -> ColumnElement[bool]:
    """Return a condition on the runs that are newer than this one. An imported one may be old."""
    is_later: ColumnElement[bool] = RunRow.created_at > run.created_at
    if run.imported:
        return is_later
    # Hosts' clocks may differ, so the order of ids counts where it can.
    return case((RunRow.imported, is_later), else_=RunRow.id > run.id)


def newer_ids(session: Session, run: RunRow) -> set[int]:
    return set(session.scalars(select(RunRow.id).where(is_newer(run))))


def newest(session: Session, limit: int, before: int | None = None) -> Sequence[RunRow]:
    return with_ids(session, newest_ids(session, limit, before))


def newest_ids(
    session: Session, limit: int, before: int | None, *, checks: bool = True, active: bool = True
) -> Sequence[int]:
    """Return the newest runs' ids. Finished checks, and runs that are active, can be left out."""
    query = select(RunRow.id).order_by(RunRow.id.desc()).limit(limit)
    query = query if active else query.where(RunRow.state.not_in(ACTIVE))
    if not checks:
        query = query.where(RunRow.confirms_id.is_(None) | (RunRow.state != "finished"))
    return session.scalars(query if before is None else query.where(RunRow.id < before)).all()


def active_ids(session: Session, limit: int, offset: int) -> Sequence[int]:
    """Return the ids of the runs that have not ended: those that have begun, then the oldest."""
    query = select(RunRow.id).where(RunRow.state.in_(ACTIVE))
    query = query.order_by(RunRow.state == "queued", RunRow.id)
    return session.scalars(query.limit(limit).offset(offset)).all()


def decisions(session: Session, ids: Sequence[int]) -> dict[int, Decision]:
    """Return the decisions of those of the runs that have been charted."""
    query = select(RunRow.id, RunRow.decision).where(RunRow.id.in_(ids))
    return {id: decision for id, decision in session.execute(query) if decision}


def with_ids(session: Session, ids: Sequence[int]) -> Sequence[RunRow]:
    """Return these runs, the newest first."""
    query = select(RunRow).where(RunRow.id.in_(ids))
    return session.scalars(query.order_by(RunRow.id.desc())).all()


def active(session: Session) -> Sequence[RunRow]:
    """Return the service's runs that have not ended."""
    query = select(RunRow).where(RunRow.state.in_(ACTIVE), ~RunRow.local)
    return session.scalars(query.order_by(RunRow.id)).all()


def count_active(session: Session) -> int:
    return session.scalar(select(func.count()).where(RunRow.state.in_(ACTIVE))) or 0


def measuring_again(session: Session, regression_id: int, remedies: bool = False) -> int | None:
    """Return the run that measures a regression again, until its result has been recorded."""
    query = select(RunRow).where(RunRow.unreviewed, RunRow.regression_id == regression_id)
    asked = session.scalars(query.where(RunRow.state != "cancelled").order_by(RunRow.id))
    return next((run.id for run in asked if run.options.remedies or not remedies), None)


def to_prune(session: Session, before: datetime) -> RunRow | None:
    old = ~RunRow.pruned, ~RunRow.unreviewed, RunRow.finished_at < before
    parent = aliased(RunRow)
    needed = exists().where(parent.id == RunRow.confirms_id, parent.unreviewed)
    return session.scalar(select(RunRow).where(*old, ~needed).limit(1))


def unreviewed(session: Session) -> Sequence[RunRow]:
    return session.scalars(select(RunRow).where(RunRow.unreviewed).order_by(RunRow.id)).all()


def to_review(session: Session) -> Sequence[int]:
    """Return the ids of the unreviewed runs that have been charted, as have all their checks."""
    check = aliased(RunRow)
    waiting = exists().where(check.confirms_id == RunRow.id, ~check.charted)
    query = select(RunRow.id).where(RunRow.unreviewed, RunRow.charted, ~waiting)
    return session.scalars(query.order_by(RunRow.id)).all()


def of_watch(session: Session, watch_id: int, limit: int) -> Sequence[RunRow]:
    """Return the newest runs that a watch has queued, the newest first."""
    query = select(RunRow).where(RunRow.watch_id == watch_id).order_by(RunRow.id.desc())
    return session.scalars(query.limit(limit)).all()


def checks(session: Session, run_id: int) -> Sequence[RunRow]:
    return session.scalars(select(RunRow).where(RunRow.confirms_id == run_id)).all()


def end(session: Session, run: RunRow, state: State, error: str | None = None) -> None:
    """End a run and its open jobs, which their workers see at the next heartbeat."""
    run.state, run.error, run.finished_at = state, error, now()
    open_jobs = update(JobRow).where(JobRow.run_id == run.id, JobRow.state.in_(ACTIVE))
    session.execute(open_jobs.values(state=state, progress=None))


def require_samples(run: RunRow) -> None:
    if run.pruned:
        raise NotFoundError(
            f"The raw samples of run {run.id} have outlived TORCHTREND_KEEP_SAMPLES_DAYS."
            if not run.imported
            else f"Run {run.id} has no raw samples: its bundle had none, or they were not kept."
        )
