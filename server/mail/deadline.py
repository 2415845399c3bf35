"""A time limit on a whole HTTP response. requests limits only each read, so one could last days."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter


class Deadline(HTTPAdapter):
    """An adapter that closes each connection `seconds` after it was opened."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.has_passed = False
        self._seconds = seconds
        self._timers: list[threading.Timer] = []

    @contextmanager
    def session(self) -> Iterator[requests.Session]:
        with requests.Session() as session:
            session.mount("http://", self)
            session.mount("https://", self)
            try:
                yield session
            finally:
                for timer in self._timers:
                    timer.cancel()

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        start_timer = self._start_timer

        class TimedConnection(pool.ConnectionCls):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                start_timer(self.sock)

        pool.ConnectionCls = TimedConnection
        return pool

    def _start_timer(self, connection: socket.socket) -> None:
        def disconnect() -> None:
            self.has_passed = True
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._seconds, disconnect)
        timer.daemon = True
        timer.start()
        self._timers.append(timer)
