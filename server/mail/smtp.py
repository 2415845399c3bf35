"""Delivering one mail to the mail server."""

import smtplib
import socket
import ssl
from contextlib import closing, suppress
from urllib.parse import unquote, urlsplit

from torchtrend.server.mail import render
from torchtrend.server.mail.errors import NotSent
from torchtrend.settings import SMTP_PORTS, Settings, mail_address
from torchtrend.store.tables import MailRow

TIMEOUT_SECONDS = 20  # for every step but the confirmation
# A server may scan a mail before it confirms. A client that gives up sooner would send the mail
# again although it has arrived (RFC 5321, 4.5.3.2.6).
CONFIRM_SECONDS = 600


def deliver(settings: Settings, mail: MailRow, public_url: str) -> None:
    host_name = socket.gethostname().replace("_", "-")
    sender = settings.mail_from or f"torchtrend <torchtrend@{host_name}>"
    message = render.message(mail, sender, public_url)
    try:
        with closing(connect(settings)) as smtp:
            assert smtp.sock is not None
            smtp.sock.settimeout(CONFIRM_SECONDS)
            smtp.send_message(message, mail_address(sender), [mail.recipient or ""])
            with suppress(OSError):  # the mail has been accepted by now
                smtp.sock.settimeout(TIMEOUT_SECONDS)
                smtp.quit()
    except (OSError, UnicodeError) as error:
        raise as_not_sent(error) from None


def connect(settings: Settings) -> smtplib.SMTP:
    """Connect to the mail server and log in. If TLS is asked for, never go on without it."""
    assert settings.smtp_url is not None
    url = urlsplit(settings.smtp_url.get_secret_value().strip())
    host, port = url.hostname or "", url.port or SMTP_PORTS[url.scheme]
    context = ssl.create_default_context()
    if url.scheme == "smtps":
        smtp: smtplib.SMTP = smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_SECONDS, context=context)
    else:
        smtp = smtplib.SMTP(host, port, timeout=TIMEOUT_SECONDS)
    try:
        if url.scheme == "smtp+starttls":
            smtp.starttls(context=context)
        smtp.ehlo_or_helo_if_needed()
        if url.username:
            smtp.login(unquote(url.username), unquote(url.password or ""))
    except BaseException:
        smtp.close()
        raise
    return smtp


def as_not_sent(error: OSError | UnicodeError) -> NotSent:
    """Return an error that says what to check. Only a 5xx refusal of the mail is permanent."""
    match error:
        case smtplib.SMTPRecipientsRefused():
            return _refusal("the address", *next(iter(error.recipients.values())))
        case smtplib.SMTPSenderRefused():
            advice = "Check TORCHTREND_MAIL_FROM, and the login in TORCHTREND_SMTP_URL."
            return _refusal("the sender", error.smtp_code, error.smtp_error, advice)
        case smtplib.SMTPDataError():
            return _refusal("the mail", error.smtp_code, error.smtp_error)
        case smtplib.SMTPAuthenticationError():  # the reply may repeat the login
            return NotSent(
                f"The login was refused by the mail server, with the code {error.smtp_code}. "
                "Check the user and the password in TORCHTREND_SMTP_URL."
            )
        case UnicodeError():
            return NotSent("The user, password and host in TORCHTREND_SMTP_URL must be ASCII.")
        case ssl.SSLCertVerificationError():
            return NotSent(
                f"The mail server's certificate is not trusted: {error.verify_message}. "
                "If a private authority signed it, set SSL_CERT_FILE to that authority's file."
            )
    return NotSent(f"Sending failed: {error}. Check TORCHTREND_SMTP_URL.")


def _refusal(part: str, code: int, reply: bytes | str, advice: str = "") -> NotSent:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    reason = f"The mail server refused {part}: {code} {text.rstrip('.')}. {advice}"
    # 530 only asks for a login, so the mail can still go once the settings are right.
    return NotSent(reason.strip(), permanent=code >= 500 and code != 530)
