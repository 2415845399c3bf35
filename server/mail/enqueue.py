"""Putting news into the outbox, in the transaction of whatever it tells of."""

import math
import secrets
from collections import defaultdict
from collections.abc import Sequence
from uuid import uuid4

from sqlalchemy.orm import Session

from torchtrend.catalog import covers
from torchtrend.model.cases import Case
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.model.regressions import Regression, Unconfirmed
from torchtrend.server.mail import compose, webhooks
from torchtrend.server.mail.webhooks import Webhook
from torchtrend.settings import Settings
from torchtrend.store import outbox, rows
from torchtrend.store.tables import MailRow, OptOutRow, SubscriptionRow

Recipient = str | Webhook | None  # None where the news is only kept


def post_digest(
    session: Session,
    settings: Settings,
    digest: compose.Digest,
    news: Sequence[tuple[Case, MailItem]],
    unconfirmed: Sequence[tuple[Case, Unconfirmed]],
) -> None:
    """One for each recipient who has news."""
    found: list[tuple[Case, Regression | Unconfirmed]]
    found = [*((case, item.regression) for case, item in news), *unconfirmed]
    for recipient, its in _audience(session, settings, digest.run.options.device_type).items():
        wanted = [item for case, item in news if _wanted(its, case, item.regression)]
        suspected = [one for case, one in unconfirmed if _wanted(its, case, one)]
        asking = [s for s in its if digest.troubles or any(_wanted([s], *one) for one in found)]
        if asking:
            post(session, settings, recipient, digest.content(wanted, suspected), asking)


def post_to_all(
    session: Session, settings: Settings, device_type: str, content: MailContent
) -> None:
    for recipient, its in _audience(session, settings, device_type).items():
        post(session, settings, recipient, content, its)


def post(
    session: Session,
    settings: Settings,
    recipient: Recipient,
    content: MailContent,
    asking: Sequence[SubscriptionRow] | None = None,
) -> MailRow:
    """`asking` holds the subscriptions that it answers. A test mail answers none."""
    mail = MailRow(
        content=content, message_id=f"<{uuid4()}@torchtrend>", token=secrets.token_urlsafe(24)
    )
    if isinstance(recipient, Webhook):
        mail.state, mail.recipient, mail.webhook = "waiting", recipient.name, recipient.key
    else:
        mail.state = "waiting" if settings.smtp_url and recipient else "kept"
        mail.recipient = recipient
        mail.subscriptions = None if asking is None else [one.id for one in asking if one.id]
    return rows.add(session, mail)


def withdraw_unwanted(session: Session, settings: Settings, mails: Sequence[MailRow]) -> None:
    """Those that nobody asks for any longer stay readable, and are not sent."""
    standing = {address.lower() for address in standing_recipients(session, settings)}
    subscribed = {row.id for row in rows.every(session, SubscriptionRow)}
    for mail in mails:
        if mail.webhook and not webhooks.with_key(settings, mail.webhook):
            outbox.withdraw(mail, "Its webhook is no longer in the settings.")
        elif mail.subscriptions is not None and not (
            (mail.recipient or "").lower() in standing or subscribed & set(mail.subscriptions)
        ):
            outbox.withdraw(mail, "Its subscription has ended.")


def standing_recipients(session: Session, settings: Settings) -> list[str]:
    """Those of TORCHTREND_ALERT_TO who have not unsubscribed."""
    gone = {row.email for row in rows.every(session, OptOutRow)}
    return [address for address in settings.alert_to if address.lower() not in gone]


def _audience(
    session: Session, settings: Settings, device_type: str
) -> dict[Recipient, list[SubscriptionRow]]:
    """Where nobody has subscribed to anything, one copy is kept for no recipient."""
    given = [_to_everything(address) for address in standing_recipients(session, settings)]
    given += rows.every(session, SubscriptionRow)
    hooks = webhooks.configured(settings)
    if not given and not hooks:
        return {None: [_to_everything()]}
    by_address = defaultdict(list)
    for subscription in given:
        if subscription.device in (None, device_type):
            by_address[subscription.email.lower()].append(subscription)
    audience: dict[Recipient, list[SubscriptionRow]]
    audience = {its[0].email: its for its in by_address.values()}
    audience.update((hook, [_to_everything()]) for hook in hooks)
    return audience


def _to_everything(email: str = "") -> SubscriptionRow:
    """One that the settings make. It is never stored, so it has no id."""
    return SubscriptionRow(email=email, pattern="all", min_change=0.0)


def _wanted(by: Sequence[SubscriptionRow], case: Case, found: Regression | Unconfirmed) -> bool:
    size = (found.ratio or 1) if found.kind == "slower" else math.inf
    return any(size >= 1 + one.min_change and covers(one.pattern, case) for one in by)
