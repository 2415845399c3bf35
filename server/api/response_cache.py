"""Caches responses about the history until it changes, which happens a few times an hour."""

import asyncio
import re

from cachetools import LRUCache
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from torchtrend.server.service import Service
from torchtrend.store import charts

CACHED_PATHS = re.compile(
    r"/api/v1/(runs(/\d+(/facts)?)?|regressions.*|trends|testbeds|comparisons.*|findings)"
)
NO_STORE = {"Cache-Control": "no-store"}  # a route sets this on a response that will still change
CACHE_BYTES = 32 * 2**20  # a report of 2,000 cases has 7 MB


class ResponseCache:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._responses: LRUCache[object, list[Message]] = LRUCache(CACHE_BYTES, _size_bytes)
        # More threads would only compete for the GIL. With two, one slow read blocks no other.
        self._slots = asyncio.Semaphore(2)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or not CACHED_PATHS.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
            return
        # The stamp is read first, so a cached response is never older than its stamp.
        stamp = await run_in_threadpool(_history_stamp, scope["app"].state.service)
        key = scope["path"], scope["query_string"], stamp
        for message in self._responses.get(key) or await self._compute(key, scope, receive):
            await send(dict(message))

    async def _compute(
        self, key: tuple[object, ...], scope: Scope, receive: Receive
    ) -> list[Message]:
        response: list[Message] = []

        async def collect(message: Message) -> None:
            response.append(message)

        async with self._slots:
            if key in self._responses:
                return self._responses[key]
            await self._app(scope, receive, collect)
        start, stamp = response[0], key[-1]
        is_final = start["status"] == 200 and b"cache-control" not in dict(start["headers"])
        if is_final and stamp and _size_bytes(response) < CACHE_BYTES:
            self._responses[key] = response
        return response


def _history_stamp(service: Service) -> tuple[int, ...] | None:
    try:
        with service.database.read() as session:
            return tuple(charts.stamp(session))
    except OperationalError:  # the route will report it
        return None


def _size_bytes(response: list[Message]) -> int:
    return sum(len(message.get("body", b"")) + 1000 for message in response)
