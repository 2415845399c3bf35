"""One probe's process, seen from the worker: requests, replies, and every way it can die."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from torchtrend import formatting
from torchtrend.model.measurements import Failure, FailureKind
from torchtrend.worker import awake
from torchtrend.worker.machine import MEMORY_RESERVE_BYTES, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import checked_failure
from torchtrend.worker.measuring.fork_server import ForkServer
from torchtrend.worker.probe import memory
from torchtrend.worker.processes import describe_exit

POLL_SECONDS = 0.1
DYING_SECONDS = 60  # a killed process may have many gigabytes to give back


class ProbeFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class ProbeProcess:
    """A probe. If it has other threads, it is stopped between requests so that they cannot spin."""

    def __init__(self, context: Context, fork_server: ForkServer, imports: Sequence[str]) -> None:
        """Ask for a fork. The first `receive` waits for it, and for the imports."""
        self._context, self._fork_server, self._secrets = context, fork_server, context.secrets
        self._pid: int | None = None
        self._parent = self._idle_bytes = 0
        self.alive, self._is_stopped = True, False
        self.send("fork", imports=imports)

    def send(self, command: str, **arguments: object) -> None:
        if self.alive:
            if self._is_stopped:
                self._signal(signal.SIGCONT)
            self._fork_server.write({"command": command, **arguments})

    def receive(self, seconds: float, limit: str) -> Any:
        """Return the next reply. `limit` names the time limit, of which `seconds` are left."""
        checked = start = awake.monotonic()
        while (reply := self._fork_server.read(POLL_SECONDS)) is None:
            if (now := awake.monotonic()) - checked >= POLL_SECONDS:
                checked = now
                self._check_limits(now - start > seconds, limit)
        if "ended" in reply:
            raise self._died(reply["ended"])
        if self._pid is None and "value" in reply:
            self._pid, self._parent = reply["value"]
            self._idle_bytes = self._resident_bytes()
        self._is_stopped = not reply.get("is_alone")
        if self._is_stopped:
            self._signal(signal.SIGSTOP)
        if failure := reply.get("failure"):
            raise ProbeFailed(checked_failure(Failure(**failure), self._secrets))
        return reply["value"]

    @property
    def pids(self) -> tuple[int, int]:
        """The process ids of the probe and of its fork server."""
        assert self._pid is not None
        return self._pid, self._parent

    def take_output(self) -> str:
        mask = self._secrets.mask_output  # a secret may hold colour codes, or be split by one
        return mask(formatting.printable(mask(self._fork_server.take_output())))

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        """End the probe. Its fork server is then ready for another fork, or else closed too."""
        if not self.alive:
            return
        self.kill()
        self.alive = False
        deadline = awake.monotonic() + DYING_SECONDS
        while self._pid is not None and awake.monotonic() < deadline:
            if "ended" in (self._fork_server.read(POLL_SECONDS) or ()):
                return
        self._fork_server.close()

    def _check_limits(self, is_late: bool, limit: str) -> None:
        self._context.raise_if_stopped()
        if is_late:
            raise self._end(f"It did not finish within {limit}.", "timeout")
        if available_bytes() < MEMORY_RESERVE_BYTES:
            child_bytes = memory.together(memory.descendants(self._pid)) if self._pid else 0
            taken = self._resident_bytes() - self._idle_bytes + child_bytes
            if taken > MEMORY_RESERVE_BYTES / 2:
                reason = f"It ran out of memory, having taken {formatting.size(taken)}."
                raise self._end(reason, "out_of_memory")

    def _end(self, reason: str, kind: FailureKind) -> ProbeFailed:
        self._signal(signal.SIGUSR1)  # it prints where it is
        time.sleep(POLL_SECONDS)
        self.close()
        return self._failure(reason, kind)

    def _died(self, status: int) -> ProbeFailed:
        self.kill()  # what the case has started
        self.alive = False
        reason = f"The process {describe_exit(status)}"
        if status == -signal.SIGKILL:
            return self._failure(f"{reason}, most likely for want of memory.", "killed")
        return self._failure(f"{reason}.")

    def _failure(self, reason: str, kind: FailureKind = "code") -> ProbeFailed:
        lines = self._fork_server.take_output().partition("\nExtension modules:")[0].splitlines()
        lines = [line for line in lines if "/torchtrend/worker/probe/" not in line]
        trace = "\n".join(line for line in lines if "torchtrend_probe.py" not in line)
        failure = Failure("error", reason, trace.strip(), kind)
        return ProbeFailed(checked_failure(failure, self._secrets))

    def _resident_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._pid).memory_info().rss if self._pid else 0
        return 0

    def _signal(self, number: int) -> None:
        if self.alive and self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)
