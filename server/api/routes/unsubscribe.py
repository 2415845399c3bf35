"""The unsubscribe link. GET only shows a form, because mail scanners open links (RFC 8058)."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from torchtrend.server.api.routes.common import AppService
from torchtrend.server.templating import templates
from torchtrend.store import outbox

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/unsubscribe/{token}")
def unsubscribe_form(token: str, service: AppService) -> str:
    with service.database.read() as session:
        return _page(outbox.recipient_of(session, token), done=False)


@router.post("/unsubscribe/{token}")
def unsubscribe(token: str, service: AppService) -> str:
    with service.database.write() as session:
        outbox.opt_out(session, recipient := outbox.recipient_of(session, token))
    return _page(recipient, done=True)


def _page(recipient: str, done: bool) -> str:
    return templates.get_template("unsubscribe.html").render(recipient=recipient, done=done)
