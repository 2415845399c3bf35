"""Bisections and their runs."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from torchtrend.store.rows import with_id
from torchtrend.store.tables import BisectionRow, RunRow


def get(session: Session, bisection_id: int, *, lock: bool = False) -> BisectionRow:
    return with_id(session, BisectionRow, "bisection", bisection_id, lock=lock)


def running(session: Session) -> Sequence[int]:
    """Those that the service takes from step to step."""
    query = select(BisectionRow.id).where(BisectionRow.state == "running", ~BisectionRow.local)
    return session.scalars(query).all()


def steps(session: Session, bisection_id: int) -> Sequence[RunRow]:
    query = select(RunRow).where(RunRow.bisection_id == bisection_id)
    return session.scalars(query.order_by(RunRow.id)).all()
