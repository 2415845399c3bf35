"""What is done alike to the rows of any table."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.store.tables import Base

MAX_ID = 2**31 - 1

Row = TypeVar("Row", bound=Base)


def with_id(session: Session, table: type[Row], noun: str, id: int, *, lock: bool = False) -> Row:
    row = None
    if 0 < id <= MAX_ID:
        row = session.get(table, id, with_for_update={"key_share": True} if lock else None)
    if row is None:
        raise NotFoundError(f"There is no {noun} {id}.")
    return row


def list_all(session: Session, table: type[Row]) -> Sequence[Row]:
    """Return all rows of a small table, oldest first."""
    return session.scalars(select(table).order_by(*table.__mapper__.primary_key)).all()


def add(session: Session, row: Row) -> Row:
    session.add(row)
    session.flush()
    return row


def upsert(
    session: Session,
    table: type[Base],
    rows: Sequence[Mapping[str, Any]],
    unless: ColumnElement[bool] | None = None,
) -> None:
    """Add or replace rows. A stored row stays if `unless` is true of it."""
    if rows:
        statement, keys = _insert(session, table), [c.name for c in table.__mapper__.primary_key]
        changes = {name: statement.excluded[name] for name in rows[0] if name not in keys}
        where = None if unless is None else ~unless
        replacing = statement.on_conflict_do_update(index_elements=keys, set_=changes, where=where)
        session.connection().execute(replacing, list(rows))


def add_missing(session: Session, table: type[Base], rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        session.connection().execute(_insert(session, table).on_conflict_do_nothing(), list(rows))


def _insert(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    on_sqlite = session.get_bind().dialect.name == "sqlite"
    return sqlite.insert(table) if on_sqlite else postgresql.insert(table)
