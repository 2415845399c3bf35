"""The parameters, dependencies and paging that routes share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from torchtrend.server.api.schemas import Item, Page, Refusal
from torchtrend.server.service import Service
from torchtrend.store.rows import MAX_ID

PREFIX = "/api/v1"
NOT_FOUND: dict[int | str, dict[str, Any]] = {404: {"model": Refusal}}


async def _service(request: Request) -> Service:  # `async`, so that FastAPI needs no thread for it
    service: Service = request.app.state.service
    return service


AppService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Name = Annotated[str | None, Query(max_length=1000)]
RowId = Annotated[int | None, Query(ge=1, le=MAX_ID)]


def url_with(request: Request, **parameters: int) -> str:
    """Return the request's path and query, with some parameters replaced."""
    url = request.url.include_query_params(**parameters)
    return f"{url.path}?{url.query}"


@dataclass(frozen=True)
class Pager:
    """Makes the page of a list that a request asks for."""

    request: Request
    limit: int
    offset: int

    def fetch(self, read: Callable[[int, int], Sequence[Item]]) -> Page[Item]:
        """Return the page from a function that takes a limit and an offset."""
        items = read(self.limit + 1, self.offset)  # one more shows whether there is a next page
        next_url = url_with(self.request, offset=self.offset + self.limit)
        has_more = len(items) > self.limit
        return Page(items=list(items[: self.limit]), next=next_url if has_more else None)

    def slice(self, items: Sequence[Item]) -> Page[Item]:
        return self.fetch(lambda limit, offset: items[offset : offset + limit])


def paging(default_limit: int) -> Any:
    """Return the dependency that gives a route a Pager, from its `limit` and `offset`."""

    async def pager(
        request: Request,
        limit: Limit = default_limit,
        offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    ) -> Pager:
        return Pager(request, limit, offset)

    return Depends(pager)
