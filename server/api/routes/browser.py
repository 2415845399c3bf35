"""The pages outside the dashboard: logging in and out, and unsubscribing."""

import re
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from torchtrend.server.api import auth
from torchtrend.server.api.routes.common import AppService
from torchtrend.server.templating import templates
from torchtrend.store import outbox

LOCAL_PATH = r"/([\w.-]+/)*[\w.-]*(\?[!-~]*)?"  # no `//` or `\`, which could name another host

router = APIRouter(include_in_schema=False)


@router.get("/login")
def login_form() -> Response:
    return _page("login", refused=False)


@router.post("/login")
async def log_in(request: Request, service: AppService, next: str = "/") -> Response:
    """Check the token that a browser sends once, and keep it in an HttpOnly cookie."""
    token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0].strip()
    if not await run_in_threadpool(auth.is_valid_token, service, token):
        return _page("login", 401, refused=True)
    response = RedirectResponse(next if re.fullmatch(LOCAL_PATH, next, re.ASCII) else "/", 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(auth.COOKIE, token, max_age=90 * 86_400, httponly=True, secure=secure)
    return response


@router.post("/logout")
def log_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(auth.COOKIE)
    return response


@router.get("/unsubscribe/{token}")
def unsubscribe_form(token: str, service: AppService) -> Response:
    """Only show a form, because mail scanners open links (RFC 8058)."""
    with service.database.read() as session:
        return _page("unsubscribe", recipient=outbox.recipient_of(session, token), done=False)


@router.post("/unsubscribe/{token}")
def unsubscribe(token: str, service: AppService) -> Response:
    with service.database.write() as session:
        outbox.opt_out(session, recipient := outbox.recipient_of(session, token))
    return _page("unsubscribe", recipient=recipient, done=True)


def _page(name: str, status: int = 200, **values: object) -> Response:
    return HTMLResponse(templates.get_template(f"{name}.html").render(values), status)
