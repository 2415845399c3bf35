"""A process that has imported one build's torch and forks its probes, and the pipes to it."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from torchtrend.worker.processes import die_with_parent

OUTPUT_TAIL_BYTES = 8192


class ForkServer:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._output = self._unread = b""
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        self._prints, their_prints = os.pipe()
        try:
            self._process = subprocess.Popen(
                [*command, str(their_requests), str(their_replies)],
                stdin=subprocess.DEVNULL,
                stdout=their_prints,
                stderr=their_prints,
                env=variables,
                pass_fds=(their_requests, their_replies),
                process_group=0,  # Ctrl-C reaches us alone
                preexec_fn=die_with_parent,
            )
        finally:
            for file in (their_requests, their_replies, their_prints):
                os.close(file)
        self._poll = select.poll()
        for file in (self._replies, self._prints):
            os.set_blocking(file, False)
            self._poll.register(file, select.POLLIN)
        self.alive = True

    def write(self, request: Mapping[str, object]) -> None:
        if self.alive:
            with suppress(BrokenPipeError):  # `read` says how it died
                os.write(self._requests, json.dumps(request).encode() + b"\n")

    def read(self, seconds: float) -> dict[str, Any] | None:
        """Return the next reply, if there is one. The server's own death reads as its probe's."""
        while self.alive and b"\n" not in self._unread:
            ready = dict(self._poll.poll(seconds * 1000))
            if self._prints in ready:
                self._read_output()
            if self._replies in ready and (part := os.read(self._replies, 2**16)):
                self._unread += part
            elif self._replies in ready or self._process.poll() is not None:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(5)
                self.close()
            else:
                return None
        if not self.alive:
            return {"ended": self._process.returncode}
        line, _, self._unread = self._unread.partition(b"\n")
        with suppress(ValueError):
            reply: dict[str, Any] = json.loads(line)
            return reply
        return None

    def take_output(self) -> str:
        if self.alive:
            self._read_output()
        output, self._output = self._output, b""
        return output.decode(errors="replace").replace("\r", "\n")

    def kill(self) -> None:
        if self.alive:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self.alive:
            self.kill()
            self.alive = False
            self._process.wait()
            self._read_output()
            for file in (self._requests, self._replies, self._prints):
                os.close(file)

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._output = (self._output + os.read(self._prints, 2**20))[-OUTPUT_TAIL_BYTES:]
