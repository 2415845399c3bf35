"""Answers about the history are kept until the history changes, which is a few times an hour."""

import asyncio
import re

from cachetools import LRUCache
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from torchtrend.server.service import Service
from torchtrend.store import charts

KEPT = re.compile(
    r"/api/v1/(runs(/\d+(/facts)?)?|regressions.*|trends|testbeds|comparisons.*|findings)"
)
CHANGING = {"Cache-Control": "no-store"}  # how a route says that this answer must not be kept
KEPT_BYTES = 32 * 2**20  # a report of 2,000 cases has 3 MB
# More threads would only take the interpreter from each other. Two, so one slow read holds up none.
AT_ONCE = 2

Answer = list[Message]


class ResponseCache:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._turns = app, asyncio.Semaphore(AT_ONCE)
        self._answers: LRUCache[object, Answer] = LRUCache(KEPT_BYTES, getsizeof=_size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or not KEPT.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
            return
        # Read before the answer is: what is kept may then be newer than its stamp, but never older.
        stamp = await run_in_threadpool(_stamp, scope["app"].state.service)
        key = scope["path"], scope["query_string"], stamp
        for message in self._answers.get(key) or await self._answer(key, scope, receive):
            await send(dict(message))

    async def _answer(self, key: tuple[object, ...], scope: Scope, receive: Receive) -> Answer:
        answer: Answer = []

        async def keep(message: Message) -> None:
            answer.append(message)

        async with self._turns:
            if key in self._answers:
                return self._answers[key]
            await self._app(scope, receive, keep)
        lasting = answer[0]["status"] == 200 and b"cache-control" not in dict(answer[0]["headers"])
        if lasting and key[-1] and _size(answer) < KEPT_BYTES:
            self._answers[key] = answer
        return answer


def _stamp(service: Service) -> tuple[int, ...] | None:
    try:
        with service.database.read() as session:
            return tuple(charts.stamp(session))
    except OperationalError:  # the route will say so
        return None


def _size(answer: Answer) -> int:
    return sum(len(message.get("body", b"")) + 1000 for message in answer)
