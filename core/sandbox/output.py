"""A pipe for a command's output that keeps only the end of it."""

import fcntl
import os
import select
import threading
from contextlib import suppress

TAIL_BYTES = 2**13  # enough for a traceback
PIPE_BYTES = 2**20  # so that a program does not block on its output while the reader pauses
PAUSE_SECONDS = 0.02  # between reads, so that each line of a timed program does not wake a thread


class OutputTail:
    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        with suppress(PermissionError):
            fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.set_blocking(self._reader, False)
        self._tail, self._lock, self._closed = b"", threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._read_until_closed, daemon=True)
        self._thread.start()

    def read(self) -> bytes:
        """Return the last bytes that have been written so far."""
        if not self._closed.is_set():
            self._drain()
        return self._tail

    def close(self) -> None:
        self._drain()
        self._closed.set()
        os.close(self.writer)
        self._thread.join()
        os.close(self._reader)

    def _read_until_closed(self) -> None:
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        while not self._closed.is_set():
            poll.poll(1000)
            if self._drain() < select.PIPE_BUF:
                self._closed.wait(PAUSE_SECONDS)

    def _drain(self) -> int:
        with self._lock, suppress(BlockingIOError):
            chunk = os.read(self._reader, PIPE_BYTES)
            self._tail = (self._tail + chunk)[-TAIL_BYTES:]
            return len(chunk)
        return 0
