"""One run of a program, seen from the worker: its turns, its own clock, and what it has said."""

import json
import math
import os
import re
import select
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from torchtrend import formatting
from torchtrend.errors import TorchtrendError
from torchtrend.model.measurements import Failure
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.measuring.process import MEMORY_RESERVE_BYTES, OUT_OF_MEMORY
from torchtrend.worker.probe.program import channel
from torchtrend.worker.processes import die_with_parent, signal_name
from torchtrend.worker.programs.process_group import ProcessGroup, kill_strays

POLL_SECONDS, ASLEEP_POLL_SECONDS = 0.1, 0.002
WEIGHING_SECONDS = 0.25
KEPT_OUTPUT_BYTES = 8192
_OUR_FRAMES = re.compile(
    r'^(.*)  File "(.*/torchtrend/worker/probe/|<frozen importlib).*\n(\1    .*\n)*', re.MULTILINE
)
# The last line of a traceback. torchrun's own only says that a rank has failed.
_ERROR_LINE = re.compile(
    r"^(.*)  File .*\n(?:\1    .*\n)*\1(?!\S*ChildFailedError)(\w.*)", re.MULTILINE
)

Event = dict[str, Any]


class Running:
    """It is stopped except within `run`, and its own clock stands still meanwhile."""

    def __init__(
        self,
        command: Sequence[str],
        request: str,
        folder: Path,
        limit_seconds: float,
        pulse: Callable[[], None],
    ) -> None:
        self.seconds = 0.0  # on its own clock
        self.gate: Event | None = None  # where it waits for an order
        self.events: dict[str, list[Event]] = defaultdict(list)  # by kind, with its own times
        self.ended = False
        self.failure: Failure | None = None
        self._limit = self._allowed = limit_seconds
        self._pulse, self._output = pulse, folder / "output"
        self._turns: list[tuple[float, float]] = []  # each one's start, by our clock and by its own
        self._weighed, self._unread = 0.0, b""
        self._events, self._orders = (_pipe(folder / n) for n in (channel.EVENTS, channel.ORDERS))
        with self._output.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        assert self._process.stdin is not None
        with self._process.stdin as stream:
            stream.write(request.encode())
        self.group = ProcessGroup(self._process.pid)
        ready = os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._waiter = threading.Thread(target=self._wait, daemon=True)
        self._waiter.start()
        if ready is None or ready.si_code != os.CLD_STOPPED:
            self.close()
            why = self.output().rpartition("\n")[2]
            raise TorchtrendError(f"A copy of the project could not be made. {why}")

    def order(self, **order: object) -> None:
        """It gets this at its next turn."""
        self.gate = None
        os.write(self._orders, json.dumps(order).encode() + b"\n")

    def run(self, seconds: float = math.inf, until: Callable[[], bool] = bool) -> None:
        """To its next gate or its end, but for `seconds` at most unless it is asleep by then.

        A sleep would go on while it is stopped, and so would not be charged to it.
        """
        start = pulsed = self.group.resume()
        self._turns.append((start, self.seconds))
        while not (self.gate or self.ended or until()):
            now = monotonic()
            if now - start >= seconds and self.group.is_running():
                break
            if now - pulsed >= POLL_SECONDS:
                pulsed = now
                self._read(0)  # it may have come to its gate long ago, while we were suspended
                if self.gate or self.ended:
                    break
                self._watch(self._own(now), patience=2)
            self._read(min(POLL_SECONDS, max(start + seconds - now, ASLEEP_POLL_SECONDS)))
        stopped = monotonic()
        self.group.stop()
        self._read(0)
        if not self.ended:
            self.seconds = self.gate["at"] if self.gate else self._own(stopped)
            self._watch(self.seconds, patience=1)

    def allow(self, seconds: float) -> None:
        """So long from now, in place of its limit so far."""
        self._limit, self._allowed = self.seconds + seconds, seconds

    def output(self) -> str:
        """Its end, without our hooks' lines in a traceback."""
        with self._output.open("rb") as file:
            file.seek(max(0, self._output.stat().st_size - KEPT_OUTPUT_BYTES))
            text = file.read().decode(errors="replace").replace("\r", "\n")
        return formatting.printable(_OUR_FRAMES.sub("", text)).strip()

    def close(self) -> None:
        self.group.kill()
        kill_strays(channel.FOLDER_VARIABLE, str(self._output.parent))
        self._waiter.join()
        self._process.wait()
        for pipe in (self._events, self._orders):
            os.close(pipe)

    def _wait(self) -> None:
        """It is not reaped until `close`, so that its number stays its own."""
        end = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        assert end is not None
        status = end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
        event = {"what": "exit", "at": monotonic(), "status": status}
        if select.select([], [self._events], [], 1)[1]:  # at `close` nobody empties a full pipe
            os.write(self._events, json.dumps(event).encode() + b"\n")

    def _read(self, seconds: float) -> None:
        if not select.select([self._events], [], [], seconds)[0]:
            return
        *lines, self._unread = (self._unread + os.read(self._events, 2**16)).split(b"\n")
        for event in map(json.loads, lines):
            event = event if "what" in event else json.loads(Path(event["file"]).read_text())
            event |= {key: self._own(event[key]) for key in ("at", "start") if key in event}
            if event["what"] == "gate":
                self.gate = event
            elif event["what"] == "exit":
                self._exited(event["at"], event["status"])
            self.events[event["what"]].append(event)

    def _own(self, moment: float) -> float:
        start, own = next((one for one in reversed(self._turns) if one[0] <= moment), (moment, 0.0))
        return own + moment - start

    def _watch(self, own_seconds: float, patience: int) -> None:
        """Weighing takes milliseconds, so it is done between turns unless those are long."""
        self._pulse()
        if own_seconds > self._limit:
            self.group.ask_where()
            sleep(POLL_SECONDS)
            self._fail(f"It did not finish within {round(self._allowed, 1):g} s.")
        elif own_seconds - self._weighed >= WEIGHING_SECONDS * patience:
            self._weighed = own_seconds
            self.group.weigh()
            large = self.group.peak_bytes > MEMORY_RESERVE_BYTES
            if large and available_bytes() < MEMORY_RESERVE_BYTES:
                self._fail(
                    f"{OUT_OF_MEMORY}, having taken {formatting.size(self.group.peak_bytes)}."
                )

    def _exited(self, at: float, status: int) -> None:
        if status and not self.ended:
            name = signal_name(-status)
            how = f"exited with status {status}" if status > 0 else f"was killed by {name}"
            errors = _ERROR_LINE.findall(self.output()) if status == 1 else []
            self._fail(f"The program {how}{f': {errors[-1][1][:300]}' if errors else '.'}")
        self.seconds, self.ended = at, True

    def _fail(self, reason: str) -> None:
        self.group.kill()
        self.ended, self.failure = True, Failure("error", reason, self.output())


def _pipe(path: Path) -> int:
    """Open at both ends, so that neither side ever sees it closed."""
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)
