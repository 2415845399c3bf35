"""Setting a regression's state and note, without overwriting a change the user has not seen."""

from sqlalchemy.orm import Session

from torchtrend.errors import UsageError
from torchtrend.model.regressions import RegressionState
from torchtrend.store import regressions
from torchtrend.store.database import Database
from torchtrend.store.tables import EventRow, RegressionRow

EVENTS_THAT_KEEP_THE_STATE = ("note", "measured", "edited", "narrowed", "released", "recovering")


class OutOfDate(UsageError):
    def __init__(self, message: str, last_event: int) -> None:
        super().__init__(message)
        self.last_event = last_event  # pass it as `seen_event` to make the change anyway


def last_event(database: Database) -> int:
    with database.read() as session:
        return regressions.last_event(session)


def update(
    database: Database,
    regression_id: int,
    state: RegressionState | None,
    note: str | None,
    *,
    whole_group: bool = False,
    seen_event: int | None = None,
) -> None:
    """Set the state and the note, unless None. Refuse if either has changed since `seen_event`.

    The others of a group get the note even where it stays as it is.
    """
    with database.alone(regressions.LOCK), database.write() as session:
        row = regressions.get(session, regression_id, lock=True)
        ids = regressions.siblings(session, row) if whole_group else ()
        siblings = [regressions.get(session, id, lock=True) for id in ids]
        if seen_event is not None:
            _refuse_if_stale(session, row, state, note, seen_event)
            for sibling in siblings:
                _refuse_if_stale(session, sibling, state, None, seen_event)
        shared = (row.note or None) if note is None else note
        for sibling in siblings:
            _apply(session, sibling, state, _sibling_note(sibling.note, row.note, shared))
        _apply(session, row, state, note)


def _sibling_note(own: str, shared: str, new: str | None) -> str | None:
    """Return a sibling's new note: `new` replaces a note that the group shared, or is appended."""
    if new is None or own in ("", shared):
        return new
    return own if new in own else f"{own}\n\n{new}"


def _apply(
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
    unseen = {event.what for event in regressions.history(session, row.id) if event.id > seen_event}
    conflicts = []
    if state not in (None, row.state) and unseen.difference(EVENTS_THAT_KEEP_THE_STATE):
        conflicts.append(f"{row.series.name} has changed, and is now {row.state}")
    if note not in (None, row.note) and "note" in unseen:
        conflicts.append(f"the note has become “{row.note[:200]}”")
    if conflicts:
        raise OutOfDate(
            f"Not saved: since you opened this form, {' and '.join(conflicts)}. "
            "Press Save again to replace that with yours.",
            regressions.last_event(session),
        )
