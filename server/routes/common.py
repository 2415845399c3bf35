"""What the routes share."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from torchtrend.server.actions import Service
from torchtrend.server.schemas import Refusal

PREFIX = "/api/v1"
NOT_FOUND: dict[int | str, dict[str, Any]] = {404: {"model": Refusal}}


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=1000)]


def here(request: Request, **changes: int) -> str:
    """The request's own address, with other query parameters."""
    url = request.url.include_query_params(**changes)
    return f"{url.path}?{url.query}"
