"""Putting mail into the outbox, in the transaction of whatever they tell of."""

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
from torchtrend.server.mail import compose
from torchtrend.settings import Settings
from torchtrend.store import rows
from torchtrend.store.tables import MailRow, OptOutRow, SubscriptionRow


def post_digest(
    session: Session,
    settings: Settings,
    digest: compose.Digest,
    news: Sequence[tuple[Case, MailItem]],
    unconfirmed: Sequence[tuple[Case, Unconfirmed]],
) -> None:
    """One for each recipient who has news."""
    for recipient, its in _audience(session, settings, digest.run.options.device_type).items():
        wanted = [item for case, item in news if _wanted(its, case, item.regression)]
        suspected = [one for case, one in unconfirmed if _wanted(its, case, one)]
        if wanted or suspected or digest.troubles:
            post(session, settings, recipient, digest.content(wanted, suspected))


def post_to_all(
    session: Session, settings: Settings, device_type: str, content: MailContent
) -> None:
    for recipient in _audience(session, settings, device_type):
        post(session, settings, recipient, content)


def post(
    session: Session, settings: Settings, recipient: str | None, content: MailContent
) -> MailRow:
    mail = MailRow(
        state="waiting" if settings.smtp_url and recipient else "kept",
        recipient=recipient,
        content=content,
        message_id=f"<{uuid4()}@torchtrend>",
        token=secrets.token_urlsafe(24),
    )
    return rows.add(session, mail)


def standing_recipients(session: Session, settings: Settings) -> list[str]:
    """Those of TORCHTREND_ALERT_TO who have not unsubscribed."""
    gone = {row.email for row in rows.every(session, OptOutRow)}
    return [address for address in settings.alert_to if address.lower() not in gone]


def _audience(
    session: Session, settings: Settings, device_type: str
) -> dict[str | None, list[SubscriptionRow]]:
    """Where nobody has subscribed to anything, one copy is kept for no recipient."""
    everything = {"pattern": "all", "min_change": 0.0}
    given = [SubscriptionRow(email=a, **everything) for a in standing_recipients(session, settings)]
    given += rows.every(session, SubscriptionRow)
    if not given:
        return {None: [SubscriptionRow(**everything)]}
    by_address = defaultdict(list)
    for subscription in given:
        if subscription.device in (None, device_type):
            by_address[subscription.email.lower()].append(subscription)
    return {its[0].email: its for its in by_address.values()}


def _wanted(by: Sequence[SubscriptionRow], case: Case, found: Regression | Unconfirmed) -> bool:
    size = (found.ratio or 1) if found.kind == "slower" else math.inf
    return any(size >= 1 + one.min_change and covers(one.pattern, case) for one in by)
