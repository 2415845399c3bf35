"""Access control for every request, to the API and to the dashboard."""

import ipaddress
import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import OperationalError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from torchtrend.bundles import packing
from torchtrend.limits import MAX_BODY_BYTES, MAX_BUNDLE_BYTES
from torchtrend.server.api.refusals import DATABASE_DOWN, is_from_browser, refusal
from torchtrend.server.service import Service
from torchtrend.store import tokens

COOKIE = "torchtrend_token"
# Dash uses POST here even to read, so a callback that writes must call `may_write`.
DASH_CALLBACKS = "/_dash-update-component"
BUNDLES = "/api/v1/bundles"
PUBLIC_PATHS = re.compile(r"/healthz|/unsubscribe/[^/]*/?")  # that link holds a secret of its own
PROXY_HEADER = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip")
SECURITY_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]


class AuthMiddleware:
    """Refuses requests that are not allowed or are too large, and adds security headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, body = Request(scope, receive), bytearray()
        is_read = request.method in ("GET", "HEAD", "OPTIONS") or scope["path"] == DASH_CALLBACKS
        check = partial(_check_access, scope["app"].state.service, request, is_read)
        # Only a token needs the database, and so a thread.
        has_token = "authorization" in request.headers or COOKIE in request.cookies
        try:
            denial = await run_in_threadpool(check) if has_token else check()
        except OperationalError:
            denial = refusal(request, 503, DATABASE_DOWN)
        has_more = True
        while has_more and denial is None:  # a chunked body states no length
            message = await receive()
            body += message.get("body", b"")
            has_more, denial = message.get("more_body", False), _check_size(request, len(body))
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *SECURITY_HEADERS]
                # Otherwise a proxy could cache what one user's cookie fetched, for anyone to read.
                MutableHeaders(scope=message).setdefault("cache-control", "private")
            await send(message)

        await (denial or self._app)(scope, replay_body, send_with_headers)


def is_valid_token(service: Service, token: str) -> bool:
    with service.database.read() as session:
        return tokens.is_valid(session, token)


def may_write(service: Service, scope: Scope) -> bool:
    return _check_access(service, Request(scope), is_read=False) is None


def _check_access(service: Service, request: Request, is_read: bool) -> Response | None:
    """Return the response that refuses a request, or None if the request is allowed."""
    headers, path = request.headers, request.scope["path"]
    length = headers.get("content-length", "")
    if length.isdecimal() and (denial := _check_size(request, int(length))):
        return denial
    if PUBLIC_PATHS.fullmatch(path):
        return None
    host, public_url = headers.get("host", ""), service.settings.public_url or ""
    is_own_host = _is_loopback(host) or _hostname(host) == urlsplit(public_url).hostname
    if not (service.exposed or is_own_host):
        advice = "Open it as localhost, or name its address in TORCHTREND_PUBLIC_URL."
        return refusal(request, 403, f"This server does not answer to that host name. {advice}")
    own_origins = f"http://{host}", f"https://{host}", public_url
    if "origin" in headers and headers["origin"] not in filter(None, own_origins):
        return refusal(request, 403, "This server refuses requests from another site's pages.")
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        is_valid = is_valid_token(service, bearer.strip())
        return None if is_valid else refusal(request, 401, "The token is not valid.")
    if path in ("/login", "/logout") or (is_read and service.settings.private is False):
        return None
    if not (service.settings.private or _may_be_remote(service, request)):
        return None
    if (cookie := request.cookies.get(COOKIE)) and is_valid_token(service, cookie):
        return None
    if request.method == "GET" and is_from_browser(request):
        target = f"{path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/login?next={quote(target)}", 303)
    advice = f"{tokens.HOW_TO_CREATE} Send it as `Authorization: Bearer`."
    return refusal(request, 401, f"This needs a token. {advice}")


def _may_be_remote(service: Service, request: Request) -> bool:
    """True if anything suggests that the request began on another machine."""
    return (
        service.exposed  # a container's published port can make any client look like loopback
        or _has_remote_client(request)
        or not _is_loopback(request.headers.get("host", ""))
        or any(PROXY_HEADER.fullmatch(name) for name in request.headers)
        # A bare `proxy_pass` in nginx adds no header, but unlike a browser it speaks HTTP/1.0.
        or request.scope.get("http_version") == "1.0"
    )


def _has_remote_client(request: Request) -> bool:
    with suppress(ValueError):
        return not ipaddress.ip_address(request.client.host if request.client else "").is_loopback
    return False


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return _hostname(host) == "localhost" or ipaddress.ip_address(_hostname(host)).is_loopback
    return False


def _check_size(request: Request, body_bytes: int) -> Response | None:
    if request.scope["path"] == BUNDLES:
        return refusal(request, 413, packing.too_large()) if body_bytes > MAX_BUNDLE_BYTES else None
    if body_bytes <= MAX_BODY_BYTES:
        return None
    return refusal(request, 413, f"A request's body may have {MAX_BODY_BYTES:,} bytes at most.")
