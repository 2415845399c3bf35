"""Bisections and their runs."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from torchtrend.store.rows import with_id
from torchtrend.store.tables import BisectionRow, CaseRow, JobRow, RunRow


def get(session: Session, bisection_id: int, *, lock: bool = False) -> BisectionRow:
    return with_id(session, BisectionRow, "bisection", bisection_id, lock=lock)


def running(session: Session) -> Sequence[int]:
    """Return the ids of the bisections that the service takes from step to step."""
    query = select(BisectionRow.id).where(BisectionRow.state == "running", ~BisectionRow.local)
    return session.scalars(query).all()


def steps(session: Session, bisection_id: int) -> Sequence[RunRow]:
    query = select(RunRow).where(RunRow.bisection_id == bisection_id)
    return session.scalars(query.order_by(RunRow.id)).all()


def newest(session: Session, limit: int, offset: int, case: str | None) -> Sequence[int]:
    """Return the newest bisections' ids, and with a `case` only of those that have measured it."""
    query = select(BisectionRow.id).order_by(BisectionRow.id.desc()).limit(limit).offset(offset)
    if case is not None:
        steps = select(RunRow.bisection_id).where(RunRow.bisection_id.is_not(None))
        measured = steps.join(JobRow).join(CaseRow).where(CaseRow.name == case)
        query = query.where(BisectionRow.id.in_(measured))
    return session.scalars(query).all()
