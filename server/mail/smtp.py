"""Handing one mail to the mail server."""

import smtplib
import socket
import ssl
from contextlib import closing, suppress
from urllib.parse import unquote, urlsplit

from torchtrend.server.mail import render
from torchtrend.server.mail.errors import NotSent
from torchtrend.settings import SMTP_PORTS, Settings, mail_address
from torchtrend.store.tables import MailRow

TIMEOUT_SECONDS = 20
# A server may scan a mail before it confirms. Whoever gives up sooner than this sends the mail
# again although it has arrived (RFC 5321, 4.5.3.2.6).
CONFIRM_SECONDS = 600
LOG_IN_FIRST = 530  # says nothing of the mail: it can go once the settings are right


def deliver(settings: Settings, mail: MailRow, address: str) -> None:
    """`address` is this server's, for links."""
    sender = settings.mail_from or f"torchtrend <torchtrend@{_host_name()}>"
    message = render.message(mail, sender, address)
    try:
        with closing(connect(settings)) as smtp:
            assert smtp.sock is not None
            smtp.sock.settimeout(CONFIRM_SECONDS)
            smtp.send_message(message, mail_address(sender), [mail.recipient or ""])
            with suppress(OSError):  # it has been taken
                smtp.sock.settimeout(TIMEOUT_SECONDS)
                smtp.quit()
    except (OSError, UnicodeError) as error:
        raise explained(error) from None


def connect(settings: Settings) -> smtplib.SMTP:
    """Greeted and logged in. It never falls back from TLS."""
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
        smtp.ehlo_or_helo_if_needed()
        if url.username:
            smtp.login(unquote(url.username), unquote(url.password or ""))
    except BaseException:
        smtp.close()
        raise
    return smtp


def explained(error: OSError | UnicodeError) -> NotSent:
    """A refusal of the mail itself is final if its code is 5xx. One of the login never is."""
    match error:
        case smtplib.SMTPRecipientsRefused():
            return _refused("the address", *next(iter(error.recipients.values())))
        case smtplib.SMTPSenderRefused():
            advice = "Check TORCHTREND_MAIL_FROM, and the login in TORCHTREND_SMTP_URL."
            return _refused("the sender", error.smtp_code, error.smtp_error, advice)
        case smtplib.SMTPDataError():
            return _refused("the mail", error.smtp_code, error.smtp_error)
        case smtplib.SMTPAuthenticationError():  # its words may repeat the login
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


def _refused(what: str, code: int, words: bytes | str, advice: str = "") -> NotSent:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    said = f"The mail server refused {what}: {code} {text.rstrip('.')}. {advice}"
    return NotSent(said.strip(), for_good=code >= 500 and code != LOG_IN_FIRST)


def _host_name() -> str:
    return socket.gethostname().replace("_", "-")
