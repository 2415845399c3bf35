"""A refusal is JSON for a program, and a page for a person."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from torchtrend.formatting import printable
from torchtrend.server.templating import templates


def is_from_a_person(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def refusal(request: Request, status: int, detail: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if is_from_a_person(request) or request.scope["path"].startswith("/unsubscribe/"):
        page = templates.get_template("refusal.html").render(detail=printable(detail))
        return HTMLResponse(page, status, headers)
    return JSONResponse({"detail": printable(detail)}, status, headers)
