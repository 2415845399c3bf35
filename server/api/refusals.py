"""A refusal is JSON for a program, and a page for a person."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from torchtrend.formatting import printable
from torchtrend.server.templating import templates

MAX_DETAIL_BYTES = 2000


def is_from_a_person(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def refusal(request: Request, status: int, detail: str) -> Response:
    headers, detail = {"WWW-Authenticate": "Bearer"} if status == 401 else None, shortened(detail)
    if is_from_a_person(request) or request.scope["path"].startswith("/unsubscribe/"):
        page = templates.get_template("refusal.html").render(detail=detail)
        return HTMLResponse(page, status, headers)
    return JSONResponse({"detail": detail}, status, headers)


def shortened(detail: str) -> str:
    """A refusal may quote its input. The middle is cut, since the advice comes at the end."""
    whole, half = printable(detail).encode(), MAX_DETAIL_BYTES // 2
    if len(whole) > MAX_DETAIL_BYTES:
        whole = whole[:half] + " … ".encode() + whole[-half:]
    return whole.decode(errors="ignore")
