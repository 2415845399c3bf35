"""What the routes share."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from torchtrend.server.api.schemas import Item, Page, Refusal
from torchtrend.server.service import Service
from torchtrend.store.rows import MAX_ID

PREFIX = "/api/v1"
NOT_FOUND: dict[int | str, dict[str, Any]] = {404: {"model": Refusal}}


async def _service(request: Request) -> Service:
    """`async` spares it a thread."""
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=MAX_ID)]
Name = Annotated[str | None, Query(max_length=1000)]
RowId = Annotated[int | None, Query(ge=1, le=MAX_ID)]


def here(request: Request, **changes: int) -> str:
    """The request's own address, with other query parameters."""
    url = request.url.include_query_params(**changes)
    return f"{url.path}?{url.query}"


def paged(request: Request, found: Sequence[Item], limit: int, offset: int) -> Page[Item]:
    """`found` begins at `offset`, and is longer than `limit` where there is more."""
    more = here(request, offset=offset + limit) if len(found) > limit else None
    return Page(items=list(found[:limit]), next=more)
