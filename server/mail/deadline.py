"""A time limit on a whole HTTP response. requests limits only each read, so one could last days."""

import socket
import threading
from contextlib import suppress
from typing import Any

from requests.adapters import HTTPAdapter


class Deadline(HTTPAdapter):
    """An adapter that cuts each connection `seconds` after it was opened."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.has_passed = False
        self._seconds = seconds
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        super().close()

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        cut_when_due = self._cut_when_due

        class TimedConnection(pool.ConnectionCls):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                threading.Thread(target=cut_when_due, args=[self.sock], daemon=True).start()

        pool.ConnectionCls = TimedConnection
        return pool

    def _cut_when_due(self, connection: socket.socket) -> None:
        if not self._closed.wait(self._seconds):
            self.has_passed = True
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
