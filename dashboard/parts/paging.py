"""Splits a long list into pages, by the parameter `page` of the address."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from torchtrend.dashboard.parts.layout import Child, button_link, note, row
from torchtrend.dashboard.visit import Visit
from torchtrend.store.rows import MAX_ID

PAGE_ROWS = 25

Item = TypeVar("Item")


def paginate(visit: Visit, items: Sequence[Item]) -> tuple[Sequence[Item], Child]:
    """Return the items on the current page, and the links to the pages around it."""
    return fetch_page(visit, lambda limit, offset: items[offset : offset + limit], len(items))


def fetch_page(
    visit: Visit,
    fetch: Callable[[int, int], Sequence[Item]],
    total: int | None = None,
    name: str = "page",
) -> tuple[Sequence[Item], Child]:
    """Return the current page of what `fetch(limit, offset)` lists, and the links around it.

    A page past the end gives the last one, as a list may have shrunk since it was linked to.
    """
    page = min(max(1, visit.number(name, 1)), MAX_ID // PAGE_ROWS)
    items = fetch(PAGE_ROWS + 1, (page - 1) * PAGE_ROWS)
    if page > 1 and not items:
        page = max(1, bisect_left(range(page), True, key=lambda n: not fetch(1, n * PAGE_ROWS)))
        items = fetch(PAGE_ROWS + 1, (page - 1) * PAGE_ROWS)
    start, has_next = (page - 1) * PAGE_ROWS, len(items) > PAGE_ROWS
    span = f"{start + 1:,} to {min(start + PAGE_ROWS, total):,} of {total:,}" if total else None
    pager = row(
        button_link("← Previous", visit.with_query(**{name: page - 1})) if start else None,
        note(span or f"Page {page}"),
        button_link("Next →", visit.with_query(**{name: page + 1})) if has_next else None,
        css="row pager",
    )
    return items[:PAGE_ROWS], pager if start or has_next else None
