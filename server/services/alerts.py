"""Managing rules, subscriptions, watches and mail."""

from typing import TypeVar

from torchtrend.catalog.patterns import split_at_commas
from torchtrend.server.api.schemas import (
    Mail,
    RequestBody,
    Rule,
    RuleRequest,
    Subscription,
    SubscriptionRequest,
    Watch,
)
from torchtrend.server.mail import enqueue, render
from torchtrend.server.service import Service
from torchtrend.store import outbox, rows, watches
from torchtrend.store.tables import Base, MailRow, RuleRow, SubscriptionRow, WatchRow

Item = TypeVar("Item", Rule, Subscription, Watch)
TABLES: dict[type, type[Base]] = {Rule: RuleRow, Subscription: SubscriptionRow, Watch: WatchRow}
LOCK = "alerts"  # held while adding one, so that a double click makes no duplicate


def list_all(service: Service, kind: type[Item]) -> list[Item]:
    with service.database.read() as session:
        return [kind.model_validate(row) for row in rows.list_all(session, TABLES[kind])]


def add_rule(service: Service, request: RuleRequest) -> tuple[Rule, bool]:
    """Return the rule, and whether that changed anything. It replaces one like it."""
    with service.database.alone(LOCK), service.database.write() as session:
        rules = rows.list_all(session, RuleRow)
        alike = [row for row in rules if _is_alike(row, request, "note")]
        if alike and alike[-1] is rules[-1] and request.note in ("", rules[-1].note):
            return Rule.model_validate(rules[-1]), False
        note = request.note or next((row.note for row in alike if row.note), "")
        for row in alike:  # a newer rule may have overridden it, so it becomes the newest
            session.delete(row)
        row = rows.add(session, RuleRow(**request.model_dump() | {"note": note}))
        return Rule.model_validate(row), True


def standing_recipients(service: Service) -> list[str]:
    with service.database.read() as session:
        return enqueue.standing_recipients(session, service.settings)


def subscribe(service: Service, request: SubscriptionRequest) -> tuple[Subscription, bool]:
    """Return the subscription, and whether it is new."""
    with service.database.alone(LOCK), service.database.write() as session:
        for row in rows.list_all(session, SubscriptionRow):
            if row.email.lower() == request.email.lower() and _is_alike(row, request, "email"):
                return Subscription.model_validate(row), False
        row = rows.add(session, SubscriptionRow(**request.model_dump()))
        return Subscription.model_validate(row), True


def watch(service: Service, watch_id: int) -> Watch:
    with service.database.read() as session:
        return Watch.model_validate(watches.get(session, watch_id))


def pause(service: Service, watch_id: int, paused: bool) -> None:
    with service.database.write() as session:
        watches.get(session, watch_id, lock=True).paused = paused


def delete(service: Service, kind: type[Item], id: int) -> None:
    with service.database.write() as session:
        session.delete(row := rows.with_id(session, TABLES[kind], kind.__name__.lower(), id))
        if isinstance(row, SubscriptionRow):
            waiting = outbox.waiting_for(session, row.email)
            enqueue.withdraw_unwanted(session, service.settings, waiting)


def mails(service: Service, limit: int, offset: int = 0) -> list[Mail]:
    with service.database.read() as session:
        return [_mail_document(service, row) for row in outbox.newest(session, limit, offset)]


def mail(service: Service, mail_id: int) -> Mail:
    with service.database.read() as session:
        return _mail_document(service, rows.with_id(session, MailRow, "mail", mail_id))


def mail_page(service: Service, mail_id: int) -> str:
    with service.database.read() as session:
        content = rows.with_id(session, MailRow, "mail", mail_id).content
    return render.as_html(content, service.public_url)


def _is_alike(row: Base, request: RequestBody, but: str) -> bool:
    """True if a row has all the values of a request, but for one field."""
    fields = request.model_dump(exclude={but})
    patterns = getattr(row, "pattern", ""), fields.pop("pattern")
    one, other = ({"all" if t == "*" else t for t in split_at_commas(text)} for text in patterns)
    return one == other and all(getattr(row, name) == value for name, value in fields.items())


def _mail_document(service: Service, row: MailRow) -> Mail:
    text = render.as_text(row.content, service.public_url)
    return Mail(**vars(row), subject=render.subject(row.content), text=text)
