"""Mail that waits or has gone, and who gets it."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.store import rows
from torchtrend.store.columns import now
from torchtrend.store.tables import MailRow, OptOutRow, SubscriptionRow


def due(session: Session) -> Sequence[int]:
    query = select(MailRow.id).where(MailRow.state == "waiting", MailRow.next_attempt_at <= now())
    return session.scalars(query.order_by(MailRow.next_attempt_at)).all()


def claim(session: Session, mail_id: int, seconds: float) -> MailRow | None:
    """For one attempt. If its sender dies, the mail is due again after `seconds`."""
    its = MailRow.id == mail_id, MailRow.state == "waiting", MailRow.next_attempt_at <= now()
    later = now() + timedelta(seconds=seconds)
    taken = update(MailRow).where(*its).values(attempts=MailRow.attempts + 1, next_attempt_at=later)
    return session.scalar(taken.returning(MailRow))


def newest(session: Session, limit: int, offset: int = 0) -> Sequence[MailRow]:
    query = select(MailRow).order_by(MailRow.id.desc())
    return session.scalars(query.limit(limit).offset(offset)).all()


def recipient_of(session: Session, token: str) -> str:
    if (found := session.scalar(select(MailRow.recipient).where(MailRow.token == token))) is None:
        raise NotFoundError("This unsubscribe link is not one of ours. Copy it whole.")
    return found


def opt_out(session: Session, email: str) -> None:
    email = email.lower()
    rows.add_missing(session, OptOutRow, [{"email": email}])
    session.execute(delete(SubscriptionRow).where(func.lower(SubscriptionRow.email) == email))
    unsent = MailRow.state == "waiting", func.lower(MailRow.recipient) == email
    session.execute(update(MailRow).where(*unsent).values(state="kept"))


def opt_in(session: Session, email: str) -> None:
    session.execute(delete(OptOutRow).where(OptOutRow.email == email.lower()))
