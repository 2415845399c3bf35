"""A real SMTP server on loopback."""

import asyncio
import ssl
from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.services import free_port

LOGIN = b"me@team", b"p@ss/word"
LOGIN_IN_A_URL = "me%40team:p%40ss%2Fword@"


class Inbox:
    def __init__(self):
        self.port, self.mails, self.seen_ids = free_port(), [], []
        self.answers = {}  # the replies to RCPT, by address
        self.after_sender = self.after_data = "250 OK"
        self.seconds_to_confirm = 0

    @property
    def url(self):
        return f"smtp://127.0.0.1:{self.port}"

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        return self.after_sender

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        assert envelope.rcpt_tos == [mail["To"]]
        self.seen_ids.append(mail["Message-ID"])
        if self.after_data.startswith("250"):
            self.mails.append(mail)
        await asyncio.sleep(self.seconds_to_confirm)
        return self.after_data

    @contextmanager
    def open(self, scheme="smtp", certificate=None):
        """Serve until the context ends. With a certificate, require TLS and the login."""
        options = {}
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            options = {"authenticator": _authenticate, "auth_required": True}
            if scheme == "smtps":
                options |= {"ssl_context": context, "auth_require_tls": False}
            else:
                options |= {"tls_context": context, "require_starttls": True}
        controller = Controller(self, "127.0.0.1", self.port, ready_timeout=30, **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()


def _authenticate(server, session, envelope, mechanism, credentials):
    return AuthResult(success=(credentials.login, credentials.password) == LOGIN, handled=False)
