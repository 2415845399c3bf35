"""One run of a program, seen from the worker: its turns, its own clock, and its events."""

import json
import math
import os
import re
import select
import signal
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from torchtrend import formatting
from torchtrend.model.measurements import Failure, FailureKind
from torchtrend.sandbox.process import Sandbox
from torchtrend.worker.machine import MEMORY_RESERVE_BYTES, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import checked_failure
from torchtrend.worker.probe.program import channel
from torchtrend.worker.processes import describe_exit
from torchtrend.worker.subjects.programs.process_group import ProcessGroup

POLL_SECONDS, ASLEEP_POLL_SECONDS = 0.1, 0.002
USAGE_SAMPLE_SECONDS = 0.25  # sampling memory takes milliseconds
_OUR_FRAMES = re.compile(
    r'^(.*)  File "(.*/torchtrend/worker/probe/|<frozen importlib).*\n(\1    .*\n)*', re.MULTILINE
)
# The last line of a traceback. torchrun's own only says that a rank has failed.
_ERROR_LINE = re.compile(
    r"^(.*)  File .*\n(?:\1    .*\n)*\1(?!\S*ChildFailedError)(\w.*)", re.MULTILINE
)

Event = dict[str, Any]


class Run:
    """A program that is stopped except within `advance`. Its own clock stands still meanwhile."""

    def __init__(self, sandbox: Sandbox, context: Context) -> None:
        self.seconds = 0.0  # on its own clock
        self.gate: Event | None = None  # where it waits for an order
        self.events: dict[str, list[Event]] = defaultdict(list)  # by kind, with its own times
        self.step_times: list[float] = []  # of its steps of any kind, by our clock
        self.turn_ends: list[float] = []  # by its own clock
        self.ended = False
        self.failure: Failure | None = None
        self.sandbox, self.group = sandbox, ProcessGroup(sandbox.supervisor_pid)
        self._deadline = self._limit_seconds = context.options.timeout_seconds
        self._context = context
        self._turns: list[tuple[float, float]] = []  # each one's start, by our clock and by its own
        self._sampled_at, self._unread = 0.0, b""
        self._events = _make_pipe(sandbox.folder / channel.EVENTS)
        self._orders = _make_pipe(sandbox.folder / channel.ORDERS)

    @property
    def turn_seconds(self) -> list[float]:
        return [end - start for start, end in pairwise(self.turn_ends)]

    def order(self, **order: object) -> None:
        """Send an order, which the program reads at its next turn."""
        self.gate = None
        os.write(self._orders, json.dumps(order).encode() + b"\n")

    def advance(self, seconds: float = math.inf, until: Callable[[], bool] = bool) -> None:
        """Run to the next gate or the end, but for `seconds` at most unless it is asleep by then.

        A sleep would go on while it is stopped, and so would not be charged to it.
        """
        start = checked = self.group.resume()
        self._turns.append((start, self.seconds))
        while not (self.gate or self.ended or until()):
            now = monotonic()
            if now - start >= seconds and self.group.is_running():
                break
            if now - checked >= POLL_SECONDS:
                checked = now
                self._read(0)  # it may have come to its gate long ago, while we were suspended
                if self.gate or self.ended:
                    break
                self._check_limits(self._own_time(now), sample_seconds=2 * USAGE_SAMPLE_SECONDS)
            self._read(min(POLL_SECONDS, max(start + seconds - now, ASLEEP_POLL_SECONDS)))
        stopped = monotonic()
        self.group.stop()
        self._read(0)
        if not self.ended:
            self.seconds = self.gate["at"] if self.gate else self._own_time(stopped)
            self._check_limits(self.seconds, sample_seconds=USAGE_SAMPLE_SECONDS)

    def set_time_limit(self, seconds: float) -> None:
        """Allow it so many seconds from now, in place of its limit so far."""
        self._deadline, self._limit_seconds = self.seconds + seconds, seconds

    def output(self) -> str:
        """Return the end of its output, without our hooks' lines in a traceback."""
        text = self.sandbox.output.read().decode(errors="replace").replace("\r", "\n")
        text = self._context.secrets.mask_output(text)
        return formatting.printable(_OUR_FRAMES.sub("", text)).strip()

    def close(self) -> None:
        self.sandbox.end()
        for pipe in (self._events, self._orders):
            os.close(pipe)

    def _read(self, seconds: float) -> None:
        files = [self._events, self.sandbox.fileno()]
        if self.ended or not select.select(files, [], [], seconds)[0]:
            return
        self.sandbox.read_reports()
        while select.select([self._events], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(self._events, 2**16)).split(b"\n")
            for event in map(json.loads, lines):
                self._add_event(event)
        if self.sandbox.exit:
            status, at = self.sandbox.exit
            self._exited(self._own_time(at), status)

    def _add_event(self, event: Event) -> None:
        if "what" not in event:  # it was too long for the pipe
            event = json.loads(Path(event["file"]).read_text())
        if event["what"] == "tally":
            self.step_times.append(event["at"])
        event |= {key: self._own_time(event[key]) for key in ("at", "start") if key in event}
        if event["what"] == "gate":
            self.gate = event
        self.events[event["what"]].append(event)

    def _own_time(self, moment: float) -> float:
        start, own = next((t for t in reversed(self._turns) if t[0] <= moment), (moment, 0.0))
        return own + moment - start

    def _check_limits(self, own_seconds: float, sample_seconds: float) -> None:
        """End the run if it is out of time or memory. Within a turn, memory is sampled less."""
        self._context.raise_if_stopped()
        if own_seconds > self._deadline:
            self.group.dump_stacks()
            sleep(POLL_SECONDS)
            self._fail(f"It did not finish within {round(self._limit_seconds, 1):g} s.", "timeout")
        elif own_seconds - self._sampled_at >= sample_seconds:
            self._sampled_at = own_seconds
            self.group.sample_usage()
            is_large = self.group.peak_bytes > MEMORY_RESERVE_BYTES
            if is_large and available_bytes() < MEMORY_RESERVE_BYTES:
                size = formatting.size(self.group.peak_bytes)
                self._fail(f"It ran out of memory, having taken {size}.", "out_of_memory")

    def _exited(self, at: float, status: int) -> None:
        if status:
            errors = _ERROR_LINE.findall(self.output()) if status == 1 else []
            ending = f": {errors[-1][1][:300]}" if errors else "."
            kind: FailureKind = "killed" if status == -signal.SIGKILL else "code"
            self._fail(f"The program {describe_exit(status)}{ending}", kind)
        self.seconds, self.ended = at, True

    def _fail(self, reason: str, kind: FailureKind) -> None:
        self.sandbox.end()
        self.ended = True
        failure = Failure("error", reason, self.output(), kind)
        self.failure = checked_failure(failure, self._context.secrets)


def _make_pipe(path: Path) -> int:
    """Make a pipe and open both its ends, so that neither side ever sees it closed."""
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)
