"""Which watches are due, and what each has seen."""

from collections.abc import Sequence
from datetime import timedelta

from packaging.version import Version
from sqlalchemy import select
from sqlalchemy.orm import Session

from torchtrend.store import rows
from torchtrend.store.columns import now
from torchtrend.store.tables import WatchedRow, WatchRow


def get(session: Session, watch_id: int, *, lock: bool = False) -> WatchRow:
    return rows.with_id(session, WatchRow, "watch", watch_id, lock=lock)


def claim_due(session: Session) -> Sequence[int]:
    query = select(WatchRow).where(~WatchRow.paused, WatchRow.next_poll_at <= now())
    due = session.scalars(query.with_for_update(key_share=True, skip_locked=True)).all()
    for watch in due:
        watch.next_poll_at = now() + timedelta(seconds=watch.poll_seconds)
    return [watch.id for watch in due]


def seen(session: Session, watch_id: int) -> set[str]:
    return set(session.scalars(select(WatchedRow.version).where(WatchedRow.watch_id == watch_id)))


def mark_seen(session: Session, watch_id: int, versions: Sequence[Version]) -> None:
    """Note versions without their variants, so that a change of variant repeats none."""
    marks = [{"watch_id": watch_id, "version": version.public} for version in versions]
    rows.add_missing(session, WatchedRow, marks)
