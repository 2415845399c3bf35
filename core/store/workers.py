"""The workers that have been heard from."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from torchtrend.model.testbeds import Testbed
from torchtrend.store.columns import now
from torchtrend.store.tables import WorkerRow

QUIET_SECONDS = 45  # a worker or job that is not heard from for this long is taken for dead


def announce(session: Session, name: str, pool: str, device: str, testbed: Testbed) -> None:
    session.merge(WorkerRow(name=name, pool=pool, device=device, testbed=testbed, seen_at=now()))


def withdraw(session: Session, name: str) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.name == name))


def alive(session: Session) -> Sequence[WorkerRow]:
    heard = WorkerRow.seen_at > now() - timedelta(seconds=QUIET_SECONDS)
    return session.scalars(select(WorkerRow).where(heard).order_by(WorkerRow.name)).all()


def forget(session: Session, before: datetime) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.seen_at < before))
