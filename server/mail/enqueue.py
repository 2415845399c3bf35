"""Adding messages to the outbox, in the same transaction as the event that they report."""

import math
import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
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

Recipient = str | Webhook | None  # None for a message that is stored and never sent


def post_digest(
    session: Session,
    settings: Settings,
    digest: compose.Digest,
    news: Sequence[tuple[Case, MailItem]],
    unconfirmed: Sequence[tuple[Case, Unconfirmed]],
) -> None:
    """Post a run's digest to each recipient whose subscriptions match some of its news."""
    regressions: list[tuple[Case, Regression | Unconfirmed]]
    regressions = [*((case, item.regression) for case, item in news), *unconfirmed]
    audience = _audience(session, settings, digest.run.options.device_type)
    for recipient, subscriptions in audience.items():
        matching = [
            subscription
            for subscription in subscriptions
            if digest.errors or any(_matches([subscription], *pair) for pair in regressions)
        ]
        if matching:
            items = [item for case, item in news if _matches(matching, case, item.regression)]
            suspects = [item for case, item in unconfirmed if _matches(matching, case, item)]
            post(session, settings, recipient, digest.content(items, suspects), matching)


def post_to_all(
    session: Session, settings: Settings, device_type: str, content: MailContent
) -> None:
    for recipient, subscriptions in _audience(session, settings, device_type).items():
        post(session, settings, recipient, content, subscriptions)


def post(
    session: Session,
    settings: Settings,
    recipient: Recipient,
    content: MailContent,
    subscriptions: Sequence[SubscriptionRow] | None = None,
) -> MailRow:
    """Add a message to the outbox. It is withdrawn if all the given subscriptions end first."""
    mail = MailRow(
        content=content, message_id=f"<{uuid4()}@torchtrend>", token=secrets.token_urlsafe(24)
    )
    if isinstance(recipient, Webhook):
        mail.state, mail.recipient, mail.webhook = "waiting", recipient.name, recipient.key
    else:
        mail.state = "waiting" if settings.smtp_url and recipient else "kept"
        mail.recipient = recipient
        if subscriptions is not None:
            mail.subscriptions = [row.id for row in subscriptions if row.id]
    return rows.add(session, mail)


def withdraw_unwanted(session: Session, settings: Settings, mails: Sequence[MailRow]) -> None:
    """Withdraw the messages whose webhook or subscriptions are gone. They can still be read."""
    standing = {address.lower() for address in standing_recipients(session, settings)}
    live_ids = {row.id for row in rows.list_all(session, SubscriptionRow)}
    for mail in mails:
        is_standing = (mail.recipient or "").lower() in standing
        if mail.webhook and not webhooks.with_key(settings, mail.webhook):
            outbox.withdraw(mail, "Its webhook is no longer in the settings.")
        elif not (mail.subscriptions is None or is_standing or live_ids & set(mail.subscriptions)):
            outbox.withdraw(mail, "Its subscription has ended.")


def standing_recipients(session: Session, settings: Settings) -> list[str]:
    """Return the addresses in TORCHTREND_ALERT_TO that have not unsubscribed."""
    opted_out = {row.email for row in rows.list_all(session, OptOutRow)}
    return [address for address in settings.alert_to if address.lower() not in opted_out]


def _audience(
    session: Session, settings: Settings, device_type: str
) -> dict[Recipient, list[SubscriptionRow]]:
    """Return each recipient's subscriptions. With none at all, one copy is stored for nobody."""
    # The subscription of a recipient in the settings is not stored, and so has no id.
    to_all = partial(SubscriptionRow, pattern="all", min_change=0.0)
    subscriptions = [to_all(email=email) for email in standing_recipients(session, settings)]
    subscriptions += rows.list_all(session, SubscriptionRow)
    hooks = webhooks.configured(settings)
    if not subscriptions and not hooks:
        return {None: [to_all()]}
    by_address = defaultdict(list)
    for subscription in subscriptions:
        if subscription.device in (None, device_type):
            by_address[subscription.email.lower()].append(subscription)
    audience: dict[Recipient, list[SubscriptionRow]]
    audience = {group[0].email: group for group in by_address.values()}
    audience.update((hook, [to_all()]) for hook in hooks)
    return audience


def _matches(
    subscriptions: Sequence[SubscriptionRow], case: Case, regression: Regression | Unconfirmed
) -> bool:
    ratio = (regression.ratio or 1) if regression.kind == "slower" else math.inf
    ops: list[str | None] = [None, *regression.blamed_ops]
    wanted = (row for row in subscriptions if ratio >= 1 + row.min_change)
    return any(covers(row.pattern, case, op) for row in wanted for op in ops)
