"""Error responses: JSON for a program, and a page for a browser."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from torchtrend.formatting import printable
from torchtrend.server.templating import templates

DATABASE_DOWN = "The database is down."


def is_from_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def refusal(request: Request, status: int, detail: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if is_from_browser(request) or request.scope["path"].startswith("/unsubscribe/"):
        page = templates.get_template("refusal.html").render(detail=shorten(detail))
        return HTMLResponse(page, status, headers)
    return JSONResponse({"detail": shorten(detail)}, status, headers)


def shorten(detail: str) -> str:
    """Cut the middle out of a message that quotes a long input. Its advice is at the end."""
    encoded = printable(detail).encode()
    if len(encoded) > 2000:
        encoded = encoded[:1000] + " … ".encode() + encoded[-1000:]
    return encoded.decode(errors="ignore")
