"""One probe's process, seen from the worker: requests, replies, and every way it can die."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from torchtrend import wording
from torchtrend.measurements import Failure
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.processes import die_with_parent

POLL_SECONDS = 0.1
KEPT_OUTPUT_BYTES = 8192
MEMORY_RESERVE_BYTES = 2**30  # a case is ended before the kernel has to choose a victim


class ProbeFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class ProbeProcess:
    """Stopped between a reply and the next request, so that its idle threads cannot spin."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], pulse: Callable[[], None]
    ) -> None:
        self._pulse = pulse
        self._output = b""
        self._idle_bytes: int | None = None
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
                process_group=0,  # Ctrl-C reaches us alone, and we end all that the case started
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

    def send(self, command: str, **arguments: object) -> None:
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `receive` says how it died
            os.write(self._requests, json.dumps({"command": command, **arguments}).encode() + b"\n")

    def receive(self, seconds: float, limit: str) -> Any:
        """`limit` names the time limit, of which `seconds` are left."""
        reply, start = b"", time.monotonic()
        checked = start
        while not reply.endswith(b"\n"):
            ready = dict(self._poll.poll(POLL_SECONDS * 1000))
            if self._prints in ready:
                self._read_output()
            if self._replies in ready:
                if not (part := os.read(self._replies, 2**16)):
                    raise self._died()
                reply += part
            elif (now := time.monotonic()) - checked >= POLL_SECONDS:
                checked = now
                self._watch(now - start > seconds, limit)
        self._signal(signal.SIGSTOP)
        self._read_output()
        if self._idle_bytes is None:
            self._idle_bytes = self._resident_bytes()
        answer = json.loads(reply)
        if failure := answer.get("failure"):
            reason, traceback = map(wording.printable, (failure["reason"], failure["traceback"]))
            raise ProbeFailed(Failure(failure["verdict"], reason, traceback))
        return answer["value"]

    def take_output(self) -> str:
        output, self._output = self._output, b""
        return wording.printable(output.decode(errors="replace").replace("\r", "\n"))

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        if self.alive:
            self.kill()
            self.alive = False
            self._process.wait()
            self._read_output()
            for file in (self._requests, self._replies, self._prints):
                os.close(file)

    def _watch(self, late: bool, limit: str) -> None:
        self._pulse()
        if self._process.poll() is not None:  # a child of the case may still hold the pipe open
            raise self._died()
        if late:
            raise self._end(f"It did not finish within {limit}.")
        if available_bytes() < MEMORY_RESERVE_BYTES and self._idle_bytes is not None:
            taken = self._resident_bytes() - self._idle_bytes
            if taken > MEMORY_RESERVE_BYTES / 2:
                raise self._end(f"It ran out of memory, having taken {wording.size(taken)}.")

    def _end(self, reason: str) -> ProbeFailed:
        self._signal(signal.SIGUSR1)  # it prints where it is
        time.sleep(POLL_SECONDS)
        self.close()
        return self._failure(reason)

    def _died(self) -> ProbeFailed:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.close()
        status = self._process.returncode
        if status >= 0:
            return self._failure(f"The process exited with status {status}.")
        name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
        hint = ", most likely for want of memory" if name == "SIGKILL" else ""
        return self._failure(f"The process was killed by {name}{hint}.")

    def _failure(self, reason: str) -> ProbeFailed:
        lines = self.take_output().partition("\nExtension modules:")[0].splitlines()
        theirs = (line for line in lines if "/torchtrend/worker/probe/" not in line)
        trace = "\n".join(line for line in theirs if "torchtrend_probe.py" not in line)
        return ProbeFailed(Failure("error", reason, trace.strip()))

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._output = (self._output + os.read(self._prints, 2**20))[-KEPT_OUTPUT_BYTES:]

    def _resident_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def _signal(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)
