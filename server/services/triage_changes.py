"""What people decide about regressions. A newer decision is never overwritten unseen."""

from sqlalchemy.orm import Session

from torchtrend.errors import UsageError
from torchtrend.model.regressions import RegressionState
from torchtrend.store import regressions
from torchtrend.store.database import Database
from torchtrend.store.tables import EventRow, RegressionRow

LOCK = "regressions"  # held by whoever changes one
QUOTED_CHARACTERS = 200
# Events that leave the state as it was.
REMARKS = ("note", "measured", "edited", "narrowed", "released", "recovering")


class OutOfDate(UsageError):
    def __init__(self, message: str, last_event: int) -> None:
        super().__init__(message)
        self.last_event = last_event  # with this, the same change goes through


def last_event(database: Database) -> int:
    with database.read() as session:
        return regressions.last_event(session)


def decide(
    database: Database,
    regression_id: int,
    state: RegressionState | None,
    note: str | None,
    *,
    whole_group: bool = False,
    seen_event: int | None = None,
) -> None:
    """What is None stays as it is. `seen_event` is the last event that the person can know of."""
    with database.alone(LOCK), database.write() as session:
        row = regressions.get(session, regression_id, lock=True)
        ids = regressions.siblings(session, row) if whole_group else ()
        others = [regressions.get(session, id, lock=True) for id in ids]
        if seen_event is not None:
            _refuse_if_stale(session, row, state, note, seen_event)
            for other in others:
                _refuse_if_stale(session, other, state, None, seen_event)
        for other in others:
            _change(session, other, state, _for_the_group(other.note, row.note, note))
        _change(session, row, state, note)


def _for_the_group(own: str, shared: str, new: str | None) -> str | None:
    """A note for the group replaces the one that it shared, and is added to any other."""
    if new is None or own in ("", shared):
        return new
    return own if new in own else f"{own}\n\n{new}"


def _change(
    session: Session, row: RegressionRow, state: RegressionState | None, note: str | None
) -> None:
    if state is not None and state != row.state:
        text = f"Changed from {row.state} to {state}."
        session.add(EventRow(regression_id=row.id, what=state, text=text))
        row.state = state
    if note is not None and note != row.note:
        session.add(EventRow(regression_id=row.id, what="note", text=note))
        row.note = note


def _refuse_if_stale(
    session: Session, row: RegressionRow, state: str | None, note: str | None, seen_event: int
) -> None:
    since = {event.what for event in regressions.history(session, row.id) if event.id > seen_event}
    news = []
    if state not in (None, row.state) and since.difference(REMARKS):
        news.append(f"{row.series.name} has changed, and is now {row.state}")
    if note not in (None, row.note) and "note" in since:
        news.append(f"the note has become “{row.note[:QUOTED_CHARACTERS]}”")
    if news:
        raise OutOfDate(
            f"Not saved: since you opened this form, {' and '.join(news)}. "
            "Press Save again to replace that with yours.",
            regressions.last_event(session),
        )
