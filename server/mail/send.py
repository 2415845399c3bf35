"""Sending the outbox. A message counts as sent only once its receiver has accepted it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import timedelta

from torchtrend.errors import UsageError
from torchtrend.model.mail import MailContent
from torchtrend.server.mail import enqueue, smtp, webhooks
from torchtrend.server.mail.errors import NotSent
from torchtrend.server.service import Service
from torchtrend.store import outbox, rows
from torchtrend.store.columns import now
from torchtrend.store.tables import MailRow

# How long a server keeps its claim on a message that it is sending: longer than an attempt takes.
MAIL_CLAIM_SECONDS, WEBHOOK_CLAIM_SECONDS = smtp.CONFIRM_SECONDS + 300, 300
LONGEST_RETRY_SECONDS = 600  # so a message goes out this soon after its receiver is back
GIVE_UP_DAYS = 3  # outlasts an outage over a weekend

log = logging.getLogger(__name__)


def senders(service: Service) -> list[Callable[[Service], None]]:
    """Return a task for each receiver, so that a slow receiver delays only its own messages."""
    keys = dict.fromkeys(hook.key for hook in webhooks.configured(service.settings))
    return [_send_mail, *map(_webhook_sender, keys), _withdraw_for_removed_webhooks]


def start_trial(service: Service, recipient: str | webhooks.Webhook) -> Future[NotSent | None]:
    """Send a test message through the outbox in the background, at once and with no retry."""
    if isinstance(recipient, str):
        _require_mail_server(service)
    text = "It worked. News of regressions will reach you the same way."
    content = MailContent("A test mail", [text])
    with service.database.write() as session:
        _claim(mail := enqueue.post(session, service.settings, recipient, content))
    outcome: Future[NotSent | None] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(_attempt(service, mail, retry=False))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()  # an executor would delay Ctrl-C
    return outcome


def send_again(service: Service, mail_id: int) -> MailRow:
    """Make one more attempt, at once, to send a message that has failed."""
    with service.database.write() as session:
        mail = rows.with_id(session, MailRow, "mail", mail_id, lock=True)
        if mail.state != "failed":
            raise UsageError(f"Mail {mail_id} is {mail.state}. Only a failed one can be retried.")
        if not mail.webhook:
            _require_mail_server(service)
        enqueue.withdraw_unwanted(session, service.settings, [mail])
        if mail.state != "failed":
            raise UsageError(f"Mail {mail_id} cannot be retried. {mail.error}")
        _claim(mail)
    if error := _attempt(service, mail, retry=False):
        raise error
    return mail


def _send_mail(service: Service) -> None:
    if service.settings.smtp_url is not None:
        with service.database.read() as session:
            due = outbox.due(session, webhook=None)
        _send(service, due, MAIL_CLAIM_SECONDS)


def _webhook_sender(key: str) -> Callable[[Service], None]:
    def send_to_webhook(service: Service) -> None:
        with service.database.read() as session:
            due = outbox.due(session, key)
        _send(service, due, WEBHOOK_CLAIM_SECONDS)

    return send_to_webhook


def _withdraw_for_removed_webhooks(service: Service) -> None:
    keys = [hook.key for hook in webhooks.configured(service.settings)]
    with service.database.read() as session:
        due = outbox.due_for_other_webhooks(session, keys)
    _send(service, due, WEBHOOK_CLAIM_SECONDS)


def _require_mail_server(service: Service) -> None:
    if service.settings.smtp_url is None:
        raise UsageError(
            "There is no mail server to send through. "
            "Set TORCHTREND_SMTP_URL, such as smtp+starttls://user:password@host."
        )


def _claim(mail: MailRow) -> None:
    """Reserve a message for an attempt by this process, so that no server sends it meanwhile."""
    mail.state, mail.attempts = "waiting", mail.attempts + 1
    mail.next_attempt_at = now() + timedelta(seconds=MAIL_CLAIM_SECONDS)


def _send(service: Service, mail_ids: Sequence[int], claim_seconds: int) -> None:
    """Claim each message in turn. Withdraw it if it is no longer wanted, or else send it."""
    for mail_id in mail_ids:
        with service.database.write() as session:
            if (mail := outbox.claim(session, mail_id, claim_seconds)) is None:
                continue
            enqueue.withdraw_unwanted(session, service.settings, [mail])
        if mail.state == "waiting" and (error := _attempt(service, mail, retry=True)):
            log.warning("Mail %d to %s was not sent: %s", mail.id, mail.recipient, error)


def _attempt(service: Service, mail: MailRow, *, retry: bool) -> NotSent | None:
    """Try to deliver a message, and store the outcome. Return the error if there is one."""
    deliver, error = webhooks.deliver if mail.webhook else smtp.deliver, None
    try:
        deliver(service.settings, mail, service.public_url)
    except NotSent as not_sent:
        error = not_sent
    with service.database.write() as session:
        row = session.get_one(MailRow, mail.id)
        row.error = service.settings.redacted(str(error)) if error else None
        if error is None:
            row.state, row.sent_at = "sent", now()
        elif error.permanent or not retry or now() - row.created_at > timedelta(days=GIVE_UP_DAYS):
            row.state = "failed"
        else:
            backoff_seconds = min(5 * 2 ** (row.attempts - 1), LONGEST_RETRY_SECONDS)
            wait_seconds = max(backoff_seconds, error.wait_seconds)
            row.next_attempt_at = now() + timedelta(seconds=wait_seconds)
    return error
