"""Runs: adding, finding and ending them."""

from collections.abc import Sequence
from typing import TypeVar

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from torchtrend.cases import Case
from torchtrend.errors import NotFoundError
from torchtrend.report import ACTIVE, State
from torchtrend.store.columns import now
from torchtrend.store.tables import CaseRow, JobRow, RunRow

MAX_ID = 2**31 - 1

Row = TypeVar("Row")


def add(session: Session, run: RunRow, jobs: Sequence[Sequence[Case]]) -> None:
    """A budget is shared among the jobs by their number of cases."""
    session.add(run)
    session.flush()
    budget, total = run.options.budget_seconds, sum(map(len, jobs))
    for cases in jobs:
        job = JobRow(run_id=run.id, budget_seconds=budget and budget * len(cases) / total)
        session.add(job)
        session.flush()
        add_cases(session, job.id, cases)


def add_cases(session: Session, job_id: int, cases: Sequence[Case]) -> None:
    rows = [
        {"name": case.name, "position": at, "revision": case.revision, "op": case.op, "case": case}
        for at, case in enumerate(cases)
    ]
    session.execute(insert(CaseRow), [{"job_id": job_id, **row} for row in rows])


def get(session: Session, run_id: int, *, lock: bool = False) -> RunRow:
    """Whoever changes the state of a run or of its jobs locks the run first."""
    return row_with_id(session, RunRow, "run", run_id, lock=lock)


def row_with_id(session: Session, table: type[Row], noun: str, id: int, *, lock: bool) -> Row:
    row = None
    if 0 < id <= MAX_ID:
        row = session.get(table, id, with_for_update={"key_share": True} if lock else None)
    if row is None:
        raise NotFoundError(f"There is no {noun} {id}.")
    return row


def versions(session: Session) -> set[str]:
    """Those that recent runs asked for."""
    return {build.version for run in newest(session, 50) for build in run.builds if build.version}


def with_key(session: Session, idempotency_key: str) -> RunRow | None:
    return session.scalar(select(RunRow).where(RunRow.idempotency_key == idempotency_key))


def newest(session: Session, limit: int, before: int | None = None) -> Sequence[RunRow]:
    query = select(RunRow).order_by(RunRow.id.desc()).limit(limit)
    return session.scalars(query if before is None else query.where(RunRow.id < before)).all()


def end(session: Session, run: RunRow, state: State, error: str | None = None) -> None:
    """Jobs that are still open end with it, which their workers see at the next heartbeat."""
    run.state, run.error, run.finished_at = state, error, now()
    open_jobs = update(JobRow).where(JobRow.run_id == run.id, JobRow.state.in_(ACTIVE))
    session.execute(open_jobs.values(state=state, progress=None))
