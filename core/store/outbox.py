"""Mail and webhook messages that wait or have gone, and who gets them."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.store import rows
from torchtrend.store.columns import now
from torchtrend.store.tables import MailRow, OptOutRow, SubscriptionRow


def due(session: Session, webhook: str | None) -> Sequence[int]:
    """Return the ids of a webhook's due messages, or with None the mails', in the order to send."""
    return _due(session, MailRow.webhook == webhook)


def due_for_other_webhooks(session: Session, known: Sequence[str]) -> Sequence[int]:
    return _due(session, MailRow.webhook.is_not(None) & MailRow.webhook.not_in(known))


def _due(session: Session, receiver: ColumnElement[bool]) -> Sequence[int]:
    query = select(MailRow.id).where(MailRow.state == "waiting", MailRow.next_attempt_at <= now())
    query = query.where(receiver).order_by(MailRow.next_attempt_at, MailRow.id)
    return session.scalars(query).all()


def waiting_for(session: Session, email: str) -> Sequence[MailRow]:
    waiting = MailRow.state == "waiting", func.lower(MailRow.recipient) == email.lower()
    return session.scalars(select(MailRow).where(*waiting).with_for_update(key_share=True)).all()


def withdraw(mail: MailRow, reason: str) -> None:
    mail.state, mail.error = "kept", reason


def claim(session: Session, mail_id: int, seconds: float) -> MailRow | None:
    """Take a mail for one attempt. If its sender dies, it is due again after `seconds`."""
    is_due = MailRow.id == mail_id, MailRow.state == "waiting", MailRow.next_attempt_at <= now()
    later = now() + timedelta(seconds=seconds)
    attempt = update(MailRow).values(attempts=MailRow.attempts + 1, next_attempt_at=later)
    return session.scalar(attempt.where(*is_due).returning(MailRow))


def newest(session: Session, limit: int, offset: int = 0) -> Sequence[MailRow]:
    query = select(MailRow).order_by(MailRow.id.desc())
    return session.scalars(query.limit(limit).offset(offset)).all()


def recipient_of(session: Session, token: str) -> str:
    recipient = session.scalar(select(MailRow.recipient).where(MailRow.token == token))
    if recipient is None:
        raise NotFoundError("This unsubscribe link is not known. Copy it whole from the mail.")
    return recipient


def opt_out(session: Session, email: str) -> None:
    email = email.lower()
    rows.add_missing(session, OptOutRow, [{"email": email}])
    session.execute(delete(SubscriptionRow).where(func.lower(SubscriptionRow.email) == email))
    for mail in waiting_for(session, email):
        withdraw(mail, "Its recipient has unsubscribed.")
