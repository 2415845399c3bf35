"""From the outbox to the mail server. A mail counts as sent only once the server has taken it."""

import logging
import smtplib
import socket
import ssl
from contextlib import closing, suppress
from datetime import timedelta
from urllib.parse import unquote, urlsplit

from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.server.mail import compose, enqueue, render
from torchtrend.server.service import Service
from torchtrend.settings import SMTP_PORTS, Settings, mail_address
from torchtrend.store import outbox
from torchtrend.store.columns import now
from torchtrend.store.tables import MailRow

TIMEOUT_SECONDS = 20
ATTEMPT_SECONDS = 300  # more than an attempt takes, in which each step may time out
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5, 600
GIVE_UP_AFTER = timedelta(days=3)

log = logging.getLogger(__name__)


class NotSent(TorchtrendError):
    def __init__(self, reason: str, *, for_good: bool = False) -> None:
        super().__init__(reason)
        self.for_good = for_good


def send_due(service: Service) -> None:
    if service.settings.smtp_url is None:
        return
    with service.database.read() as session:
        due = outbox.due(session)
    for mail_id in due:
        with service.database.write() as session:
            mail = outbox.claim(session, mail_id, ATTEMPT_SECONDS)
        if mail and (error := _attempt(service, mail, patient=True)):
            log.warning("Mail %d to %s was not sent: %s", mail.id, mail.recipient, error)


def send_trial(service: Service, recipient: str) -> None:
    """Through the outbox as any mail is, but at once, and only once."""
    if service.settings.smtp_url is None:
        raise UsageError("Set TORCHTREND_SMTP_URL, such as smtp+starttls://user:password@host.")
    with service.database.write() as session:
        mail = enqueue.post(session, service.settings, recipient, compose.trial())
        mail.attempts, mail.next_attempt_at = 1, now() + timedelta(seconds=ATTEMPT_SECONDS)
    if error := _attempt(service, mail, patient=False):
        raise error


def connect(settings: Settings) -> smtplib.SMTP:
    """Logged in. It never falls back from TLS."""
    assert settings.smtp_url is not None
    url = urlsplit(settings.smtp_url.get_secret_value().strip())
    where, trust = (
        (url.hostname or "", url.port or SMTP_PORTS[url.scheme]),
        ssl.create_default_context(),
    )
    if url.scheme == "smtps":
        smtp: smtplib.SMTP = smtplib.SMTP_SSL(*where, timeout=TIMEOUT_SECONDS, context=trust)
    else:
        smtp = smtplib.SMTP(*where, timeout=TIMEOUT_SECONDS)
    try:
        if url.scheme == "smtp+starttls":
            smtp.starttls(context=trust)
        if url.username:
            smtp.login(unquote(url.username), unquote(url.password or ""))
    except BaseException:
        smtp.close()
        raise
    return smtp


def explained(error: OSError | UnicodeError) -> NotSent:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        ((code, words),) = error.recipients.values()
        said = f"The mail server refused the address: {code} {words.decode(errors='replace')}"
        return NotSent(said, for_good=code >= 500)
    if isinstance(error, smtplib.SMTPAuthenticationError | UnicodeError):
        return NotSent("The login was refused, or is not ASCII. Check TORCHTREND_SMTP_URL.")
    if isinstance(error, ssl.SSLCertVerificationError):
        return NotSent(
            f"The mail server's certificate is not trusted: {error.verify_message}. "
            "SSL_CERT_FILE names a private certificate authority."
        )
    return NotSent(f"Sending failed: {error}. Check TORCHTREND_SMTP_URL and TORCHTREND_MAIL_FROM.")


def _attempt(service: Service, mail: MailRow, *, patient: bool) -> NotSent | None:
    error = _hand_over(service, mail)
    with service.database.write() as session:
        row = session.get_one(MailRow, mail.id)
        row.error = str(error) if error else None
        if error is None:
            row.state, row.sent_at = "sent", now()
        elif error.for_good or not patient or now() - row.created_at > GIVE_UP_AFTER:
            row.state = "failed"
        else:
            wait = min(FIRST_RETRY_SECONDS * 2 ** (row.attempts - 1), LONGEST_RETRY_SECONDS)
            row.next_attempt_at = now() + timedelta(seconds=wait)
    return error


def _hand_over(service: Service, mail: MailRow) -> NotSent | None:
    sender = service.settings.mail_from or f"torchtrend <torchtrend@{_host_name()}>"
    message = render.message(mail, sender, service.public_url)
    try:
        with closing(connect(service.settings)) as smtp:
            smtp.send_message(message, mail_address(sender), [mail.recipient or ""])
            with suppress(OSError):  # it has been taken
                smtp.quit()
    except (OSError, UnicodeError) as error:
        return explained(error)
    return None


def _host_name() -> str:
    return socket.gethostname().replace("_", "-")
