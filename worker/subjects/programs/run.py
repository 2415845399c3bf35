"""One run of a program, seen from the worker: its turns, its own clock, and its events."""

import json
import math
import os
import re
import select
import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from torchtrend import formatting
from torchtrend.model.measurements import Failure, FailureKind
from torchtrend.model.options import device_of
from torchtrend.sandbox.process import Sandbox
from torchtrend.stats import programs
from torchtrend.worker.gpu import Card
from torchtrend.worker.machine import MEMORY_RESERVE_BYTES, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import checked_failure
from torchtrend.worker.probe.program import channel
from torchtrend.worker.processes import describe_exit
from torchtrend.worker.subjects.programs.process_group import ProcessGroup

POLL_SECONDS, ASLEEP_POLL_SECONDS = 0.1, 0.002
USAGE_SAMPLE_SECONDS = 0.25  # sampling memory takes milliseconds
THROTTLED_SHARE = 0.05  # of the readings. Less than that is lost in the scatter of rounds
_OUR_FILES = r".*/torchtrend/worker/probe/|<frozen (?:importlib|runpy)|.*/runpy\.py"
_OUR_FRAMES = re.compile(rf'^(.*)  File "({_OUR_FILES}).*\n(\1    .*\n)*', re.MULTILINE)
# In a message, this would make one failure look like another in each build.
_SITE_FOLDER = re.compile(r"(?<=[ (])/\S*/site-packages/")
# The last line of a traceback. torchrun's own only says that a rank has failed.
_ERROR_LINE = re.compile(
    r"^(.*)  File .*\n(?:\1    .*\n)*\1(?!\S*ChildFailedError)(\w.*)", re.MULTILINE
)

Event = dict[str, Any]


@dataclass(frozen=True)
class UsedCard:
    """A card on which one of a run's processes has computed."""

    pid: int
    number: int  # as --device counts
    card: Card | None  # None unless it is one of ours, and NVML knows it
    is_foreign: bool  # it is another of the host's
    reserved_bytes: int  # at the most, or 0 where its allocator does not tell


class Run:
    """A program that is stopped except within `advance`. Its own clock stands still meanwhile."""

    def __init__(self, sandbox: Sandbox, context: Context, watched: Sequence[Card] = ()) -> None:
        """The `watched` cards are asked whether they throttle while it runs."""
        self.seconds = 0.0  # on its own clock
        self.gate: Event | None = None  # where it waits for an order
        self.events: dict[str, list[Event]] = defaultdict(list)  # by kind
        self.step_times: list[float] = []  # of its marks of any kind, by our clock
        self.threads: int | None = None  # torch's
        self.cards: dict[tuple[int, int], UsedCard] = {}  # by process and its number for the card
        self.event_count = 0
        self.ended = False
        self.failure: Failure | None = None
        self.sandbox, self.group = sandbox, ProcessGroup(sandbox.supervisor_pid)
        self._deadline = self._limit_seconds = context.options.timeout_seconds
        self._context, self._watched = context, watched
        self._throttling: list[tuple[float, bool]] = []  # readings, by its own clock
        self._sampled_at = self._checked_at = 0.0
        self._unread = b""
        (sandbox.folder / channel.SHARED).write_bytes(bytes(channel.SHARED_BYTES))
        self._shared = channel.map_shared(sandbox.folder)
        self._events = _make_pipe(sandbox.folder / channel.EVENTS)
        self._orders = _make_pipe(sandbox.folder / channel.ORDERS)

    @property
    def steps(self) -> int:
        """The steps that it had made at the end of its last block."""
        return int(self.events["block"][-1]["count"]) if self.events["block"] else 0

    @property
    def steps_made(self) -> int:
        """The steps that it has made, with those after its last block if it has told of them."""
        return max([self.steps, *(event["count"] for event in self.events["steps"])])

    @property
    def torch_facts(self) -> Event:
        """The threads and the device with which it worked, if it has reported any."""
        device = device_of(sorted({use.number for use in self.cards.values()}))
        return {} if self.threads is None else {"threads": self.threads, "device": device}

    @property
    def is_between_steps(self) -> bool:
        return self.gate is not None and "place" not in self.gate and not self.ended

    @property
    def is_shortened(self) -> bool:
        return bool(self.events["cut"])

    @property
    def plain_seconds(self) -> float:
        """Its time with that of the passes that were cut."""
        return float(self.seconds + sum(cut["seconds"] for cut in self.events["cut"]))

    @property
    def turn_index(self) -> int:
        """Which turn of its order pytest began last. It is known even after a crash."""
        return int(self._shared[channel.TURN_INDEX])

    @turn_index.setter
    def turn_index(self, index: int) -> None:
        self._shared[channel.TURN_INDEX] = float(index)

    @property
    def lost_rank(self) -> int | None:
        """A rank that makes steps too, but for which the leader has given up waiting."""
        ranks = (event["rank"] for event in self.events["lost_rank"])
        return next((rank for rank in ranks if self._shared[channel.STEPS_BY_RANK + rank]), None)

    def import_seconds(self, until: float) -> float:
        spans = ((event["start"], event["at"]) for event in self.events["import"])
        return programs.covered(spans, until)

    def was_throttled(self, since: float) -> bool:
        recent = takewhile(lambda reading: reading[0] > since, reversed(self._throttling))
        readings = [is_throttled for _, is_throttled in recent]
        return sum(readings) > THROTTLED_SHARE * len(readings)

    def order(self, **order: object) -> None:
        """Send an order, which the program reads at its next turn."""
        self.gate = None
        os.write(self._orders, json.dumps(order).encode() + b"\n")

    def advance(self, seconds: float = math.inf) -> None:
        """Run to the next gate or the end, but for `seconds` at most unless it is asleep by then.

        A sleep would go on while it is stopped, and so would not be charged to it.
        """
        end = self.resume() + seconds
        while not (self.gate or self.ended):
            now = monotonic()
            if now >= end and self.group.is_running():
                break
            self.watch(min(POLL_SECONDS, max(end - now, ASLEEP_POLL_SECONDS)))
        self.pause()

    def resume(self) -> float:
        """Let it run, with its clock going on from where it stood. Return our own time."""
        self.group.refresh()  # a process may have left its group just as it was stopped
        now = self._checked_at = monotonic()
        self._shared[channel.CLOCK_LEAD] = now - self.seconds
        self.group.resume()
        return now

    def watch(self, seconds: float) -> None:
        """Wait so long at most for the events of the running program, and check its limits."""
        self._read(seconds)
        if (now := monotonic()) - self._checked_at >= POLL_SECONDS:
            self._checked_at = now
            self._read_throttling(self._own_time(now))
            self._read(0)  # it may have come to its gate long ago, while we were suspended
            if not (self.gate or self.ended):
                self._check_limits(self._own_time(now), sample_seconds=2 * USAGE_SAMPLE_SECONDS)

    def pause(self) -> None:
        stopped = monotonic()
        self.group.stop()
        self._read(0)
        self._read_throttling(self._own_time(stopped))
        if not self.ended:
            self.seconds = self.gate["at"] if self.gate else self._own_time(stopped)
            self._check_limits(self.seconds, sample_seconds=USAGE_SAMPLE_SECONDS)

    def set_time_limit(self, seconds: float) -> None:
        """Allow it so many seconds from now, in place of its limit so far."""
        self._deadline, self._limit_seconds = self.seconds + seconds, seconds

    def output(self) -> str:
        """Return the end of its output, without our hooks' lines in a traceback."""
        text = self.sandbox.output.read().decode(errors="replace").replace("\r", "\n")
        text, mask = _SITE_FOLDER.sub("", text), self._context.secrets.mask_output
        # A secret may hold colour codes, or be split by one.
        return _OUR_FRAMES.sub("", mask(formatting.printable(mask(text)))).strip()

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
        if event["what"] == "marks":
            self.step_times.append(event["at"] + self._shared[channel.CLOCK_LEAD])
        elif "used_bytes" in event:
            event["others_bytes"] = self.group.bytes_beside(event["pid"])
            event["supervisor_seconds"] = self.group.sample_supervisor()
        elif event["what"] == "gate":
            self.gate = event
        # A launcher's own torch does no work, so it counts only where no other has been seen.
        if "threads" in event and (event["what"] not in ("peak", "loops") or not self.threads):
            self.threads = event["threads"]
        for card in event.get("cards", ()):
            self.cards[event["pid"], card["number"]] = self._used_card(event["pid"], **card)
        self.events[event["what"]].append(event)
        self.event_count += 1

    def _used_card(self, pid: int, number: int, name: str, reserved_bytes: int | None) -> UsedCard:
        """Find a card by its UUID, since a program may set CUDA_VISIBLE_DEVICES itself."""
        ours = self._context.machine.cards
        uuids = ours[0].host_uuids if ours else []
        uuid = dict(enumerate(uuids)).get(int(name)) if name.isdecimal() else name
        is_named = uuid in uuids and ours[0].uuid in uuids  # which no MIG slice is
        matches = [card for card in ours if card.uuid == uuid] if is_named else ours[number:]
        card = matches[0] if matches else None
        is_foreign = is_named and card is None
        return UsedCard(pid, card.number if card else number, card, is_foreign, reserved_bytes or 0)

    def _read_throttling(self, own_seconds: float) -> None:
        if self._watched:
            self._throttling.append((own_seconds, any(card.disturbed() for card in self._watched)))

    def _own_time(self, moment: float) -> float:
        return float(moment - self._shared[channel.CLOCK_LEAD])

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
            cell = "".join(f" at {event['source']}" for event in self.events["raised"][-1:])
            self._fail(f"The program {describe_exit(status)}{cell}{ending}", kind)
        # An exit at the very end of a turn is heard only in the next, when our clock has moved on.
        self.seconds, self.ended = max(self.seconds, at), True

    def _fail(self, reason: str, kind: FailureKind) -> None:
        self.sandbox.end()
        self.ended = True
        failure = Failure("error", reason, self.output(), kind)
        self.failure = checked_failure(failure, self._context.secrets)


def _make_pipe(path: Path) -> int:
    """Make a pipe and open both its ends, so that neither side ever sees it closed."""
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)
