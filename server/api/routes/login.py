"""Logging in. A browser sends its token once, and keeps it in an HttpOnly cookie."""

import re
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from torchtrend.server.api import auth
from torchtrend.server.api.routes.common import AppService
from torchtrend.server.templating import templates

LOCAL_PATH = r"/([\w.-]+/)*[\w.-]*(\?[!-~]*)?"  # no `//` or `\`, which could name another host

router = APIRouter(include_in_schema=False)


@router.get("/login")
def login_form() -> Response:
    return HTMLResponse(templates.get_template("login.html").render(refused=False))


@router.post("/login")
async def log_in(request: Request, service: AppService, next: str = "/") -> Response:
    token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0].strip()
    if not await run_in_threadpool(auth.is_valid_token, service, token):
        return HTMLResponse(templates.get_template("login.html").render(refused=True), 401)
    response = RedirectResponse(next if re.fullmatch(LOCAL_PATH, next, re.ASCII) else "/", 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(auth.COOKIE, token, max_age=90 * 86_400, httponly=True, secure=secure)
    return response


@router.post("/logout")
def log_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(auth.COOKIE)
    return response
