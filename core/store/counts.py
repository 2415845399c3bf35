"""Totals for /metrics."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from torchtrend.store.tables import JobRow, RunRow


def by_value(session: Session, column: InstrumentedAttribute[str]) -> dict[str, int]:
    return dict(session.execute(select(column, func.count()).group_by(column)).all())


def queued_jobs(session: Session) -> Sequence[tuple[str | None, int, datetime]]:
    """Return, for each pool, how many jobs wait and when the oldest of their runs was made."""
    query = select(RunRow.pool, func.count(), func.min(RunRow.created_at)).join(JobRow)
    query = query.where(JobRow.state == "queued", ~RunRow.local).group_by(RunRow.pool)
    return session.execute(query).all()


def job_seconds(session: Session, bounds: Sequence[float]) -> tuple[float, list[int]]:
    """Return the sum of the jobs' times, and a count for each bound followed by that of all."""
    within = [func.count().filter(JobRow.seconds <= bound) for bound in bounds]
    query = select(func.sum(JobRow.seconds), *within, func.count(JobRow.seconds))
    total, *counted = session.execute(query).one()
    return total or 0.0, counted
