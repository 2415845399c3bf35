"""The configured webhooks, and delivering one message to one of them.

Whoever knows a webhook's address can post to it. So the address is never stored, and no error
repeats what a library or the receiver said, since either may quote it.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import requests
from pydantic import SecretStr

from torchtrend.server.mail import payloads
from torchtrend.server.mail.deadline import Deadline
from torchtrend.server.mail.errors import NotSent
from torchtrend.settings import Settings
from torchtrend.store.tables import MailRow

ANSWER_SECONDS = 120  # generous, since a retry of a message that did arrive makes a duplicate
SLACK_ERROR = re.compile(r"[a-z]{2,20}(_[a-z]{2,20}){1,5}")  # such as channel_is_archived


@dataclass(frozen=True)
class Webhook:
    form: Literal["slack", "json"]
    number: int  # its place in its setting, from 1
    url: SecretStr

    @property
    def name(self) -> str:
        return f"{'Slack' if self.form == 'slack' else 'JSON'} webhook {self.number}"

    @property
    def setting(self) -> str:
        return "TORCHTREND_SLACK_URL" if self.form == "slack" else "TORCHTREND_WEBHOOK_URL"

    @property
    def key(self) -> str:
        """The hash that identifies it in the outbox, even if the setting is reordered."""
        return hashlib.sha256(f"{self.form} {self.url.get_secret_value()}".encode()).hexdigest()


def configured(settings: Settings) -> list[Webhook]:
    return [
        *(Webhook("slack", number, url) for number, url in enumerate(settings.slack_url, 1)),
        *(Webhook("json", number, url) for number, url in enumerate(settings.webhook_url, 1)),
    ]


def with_key(settings: Settings, key: str | None) -> Webhook | None:
    return next((hook for hook in configured(settings) if hook.key == key), None)


def deliver(settings: Settings, mail: MailRow, public_url: str) -> None:
    hook = with_key(settings, mail.webhook)
    assert hook is not None, "the message would have been withdrawn"
    make_body = payloads.slack_body if hook.form == "slack" else payloads.json_body
    body, advice = make_body(mail, public_url), f"Check its address in {hook.setting}."
    session, deadline = requests.Session(), Deadline(ANSWER_SECONDS)
    session.mount("http://", deadline)
    session.mount("https://", deadline)
    try:
        with (
            session,
            session.post(
                hook.url.get_secret_value(),
                json=body,
                headers={"User-Agent": "torchtrend"},
                timeout=(20, ANSWER_SECONDS),
                verify=os.environ.get("SSL_CERT_FILE") or True,
                allow_redirects=False,  # most redirects turn a POST into a GET without the body
                stream=True,
            ) as response,
        ):
            if not 200 <= response.status_code < 300:
                raise _refusal(hook, response, advice)
    except (OSError, ValueError) as error:
        reason = "cannot be reached"
        if deadline.has_passed or isinstance(error, requests.Timeout):
            reason = "did not answer in time"
        elif isinstance(error, requests.exceptions.SSLError):
            reason = "has a certificate that is not trusted"
            advice = "If a private authority signed it, set SSL_CERT_FILE to that authority's file."
        raise NotSent(f"{hook.name} {reason}. {advice}") from None


def _refusal(hook: Webhook, response: requests.Response, advice: str) -> NotSent:
    status, text = response.status_code, ""
    with suppress(OSError):  # the status counts, even if the body does not arrive
        text = next(response.iter_content(200), b"").decode(errors="replace")
    is_safe_to_quote = SLACK_ERROR.fullmatch(text) and text not in hook.url.get_secret_value()
    quote = f" ({text})" if is_safe_to_quote else ""
    reason = f"{hook.name} answered with status {status}{quote}."
    if status < 500 and status not in (408, 425, 429):  # timeout, too early, too many requests
        return NotSent(f"{reason} {advice}", permanent=True)
    retry_after = response.headers.get("Retry-After", "")
    seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,9}", retry_after) else 0
    return NotSent(reason, wait_seconds=min(seconds, 3600))
