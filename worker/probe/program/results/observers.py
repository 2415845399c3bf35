"""What a run does with each value that the hooks see: record it, or follow the record."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, Callable, Iterable, NamedTuple, Tuple

from torchtrend.worker.probe.program.results import FINISHED, differences, tape

Leaves = Callable[[], Iterable[Tuple[str, Any]]]  # gives tensors, each with its path

# The reference records all until it has spent so much. After that it records a window of steps
# each time that the run has grown by a quarter, and at each line that it has not met before.
FIRST_SECONDS, FIRST_BYTES, WINDOW_SHARE = 0.5, 2**30, 0.05
WINDOW_STEPS, WINDOW_SPACING = 4, 1.25
MAX_ROUNDED_DRAW = 1e-4  # draws that differ by less are the same ones, rounded otherwise


class Observation(NamedTuple):
    kind: str  # as in the host's `Observation`
    name: str
    source: str | None
    line: str  # its text, where that tells it from others of its kind
    step: int
    in_step: bool


class Observer:
    """Gives each observation a key that is the same in every run, though lines may move."""

    def __init__(self, state: Leaves) -> None:
        """`state` gives all that carries over from one step to the next."""
        self._state = state
        self._counts: dict[int, Counter[Any]] = defaultdict(Counter)  # by step
        self.last_key = ""

    def key_of(self, seen: Observation) -> str:
        # A loop may end and start again within one step, but nothing comes from an earlier one.
        self._counts.pop(seen.step - 2, None)
        counts, identity = self._counts[seen.step], (seen.kind, seen.name, seen.line, seen.in_step)
        counts[identity] += 1
        self.last_key = json.dumps([*identity, seen.step, counts[identity]])
        return self.last_key

    def observe(self, seen: Observation, leaves: Leaves) -> None:
        raise NotImplementedError

    def draw(self, seen: Observation, leaves: Leaves, replays: bool) -> dict[str, Any] | None:
        """Take random numbers. If they are not the record's, return fields of the host's `Draw`."""
        raise NotImplementedError


class Recorder(Observer):
    """Writes the values to a tape, for as long as that is cheap, and then in windows."""

    def __init__(self, state: Leaves, stem: Path) -> None:
        super().__init__(state)
        self._tape = tape.Writer(stem)
        self._sites: set[tuple[str, str | None]] = set()
        self._calls = self._window_step = self._last_step = 0
        self._seconds_left, self._last_byte = FIRST_SECONDS, float(FIRST_BYTES)
        self._reopens_at: float | None = None  # a number of calls, while it records nothing
        self._has_skipped = False

    def observe(self, seen: Observation, leaves: Leaves) -> None:
        key, was_skipping = self.key_of(seen), self._reopens_at is not None
        self._open_or_close_window(seen)
        if self._reopens_at is None:
            if was_skipping:  # the other runs have gone their own ways meanwhile
                self._write(f"state {key}", seen._replace(kind="state"), self._state)
            self._write(key, seen, leaves)

    def draw(self, seen: Observation, leaves: Leaves, replays: bool) -> None:
        self.observe(seen, leaves)
        # Whole numbers may choose the data of later steps too, as a shuffle does.
        if self._reopens_at is not None and not any(t.is_floating_point() for _, t in leaves()):
            self._write(self.last_key, seen, leaves)

    def _open_or_close_window(self, seen: Observation) -> None:
        starts_step = seen.step != self._last_step or not seen.in_step
        is_new = (seen.kind, seen.source) not in self._sites
        self._calls, self._last_step = self._calls + 1, seen.step
        self._sites.add((seen.kind, seen.source))
        if self._reopens_at is None:
            is_spent = self._seconds_left < 0 or self._tape.size > self._last_byte
            is_long = seen.step >= self._window_step + WINDOW_STEPS
            is_long = is_long or (not seen.in_step and self._seconds_left < -FIRST_SECONDS)
            if is_spent and is_long and starts_step and not is_new and not _is_set_up(seen):
                self._reopens_at, self._has_skipped = WINDOW_SPACING * self._calls, True
        elif is_new or (self._calls >= self._reopens_at and starts_step):
            self._reopens_at, self._window_step = None, seen.step
            self._seconds_left = WINDOW_SHARE * FIRST_SECONDS
            self._last_byte = self._tape.size + WINDOW_SHARE * FIRST_BYTES

    def _write(self, key: str, seen: Observation, leaves: Leaves) -> None:
        start, may_drift = perf_counter(), self._has_skipped or self._tape.is_full
        self._tape.write({"key": key, **seen._asdict(), "may_drift": may_drift}, leaves())
        self._seconds_left -= perf_counter() - start


class Follower(Observer):
    """Logs how each value differs from the tape's, and then goes on with the tape's.

    So a difference is only what has arisen since the last observation, and round-off cannot grow.
    """

    def __init__(
        self, state: Leaves, stem: Path, log: Path, adopt: Callable[[str, Any], Any]
    ) -> None:
        """`adopt` gets the kind and the tape's value, and returns the value to go on with."""
        super().__init__(state)
        while not stem.with_name(FINISHED).exists():
            sleep(0.02)
        self._tape, self._log, self._adopt = tape.Reader(stem), tape.open_log(log), adopt
        # Where the reference has recorded nothing, a draw is not expected on its tape.
        self._steps = {0, *(e["step"] for e in self._tape.entries.values() if e["kind"] != "draw")}

    def observe(self, seen: Observation, leaves: Leaves) -> None:
        entry = self._entry_of(seen)
        if entry and (found := self._follow(entry, leaves)) is not None:
            tape.append(
                self._log, {"key": self.last_key, "source": seen.source, "differences": found}
            )

    def draw(self, seen: Observation, leaves: Leaves, replays: bool) -> dict[str, Any] | None:
        if not (entry := self._entry_of(seen)):
            return {"outcome": "unmatched"} if seen.step in self._steps else None
        outcome = None
        for path, tensor in leaves() if replays else ():
            if (place := entry["leaves"][path])[-1] != 1:
                return {"outcome": "unmatched"}
            reference = self._tape.read(place).view(tensor.shape)
            difference = differences.of_values(reference, own := tensor.cpu())
            if difference and difference.get("size", 1.0) > MAX_ROUNDED_DRAW:
                if not differences.are_of_one_distribution(reference, own):
                    return None  # no matter of the stream, and what follows from it will show
                values = {side: difference[side] for side in ("baseline", "candidate")}
                outcome = {"outcome": "replayed", **values}
            tensor.data.copy_(self._adopt("draw", reference))
        return outcome

    def _entry_of(self, seen: Observation) -> dict[str, Any] | None:
        """Return the tape's entry. If a window of steps opens with it, first take up its state."""
        key = self.key_of(seen)
        if state := self._tape.entries.get(f"state {key}"):
            self._follow(state, self._state)
        return self._tape.entries.get(key)

    def _follow(self, entry: dict[str, Any], leaves: Leaves) -> dict[str, Any] | None:
        """Return the differences by path, or None if the value has none of the tape's tensors."""
        found, adopted = {}, []
        places = entry["leaves"]
        known = [(path, tensor, places[path]) for path, tensor in leaves() if path in places]
        for path, tensor, place in known:
            if not (difference := differences.of_form(place, tensor)):
                # They are compared on the host, since the program may have filled its card.
                reference, own = self._tape.read(place), tape.sample(tensor, place[-1]).cpu()
                difference = differences.of_values(reference, own)
                value = self._adopt(entry["kind"], reference)
                if place[-1] == 1 and (difference or value is not reference):
                    adopted.append((tensor, value))
            if difference:
                found[path] = difference
        for tensor, value in adopted:  # only now, since two of them may share memory
            with suppress(RuntimeError):  # an expanded tensor takes no values
                tensor.data.copy_(value)
        return found if known else None


def _is_set_up(seen: Observation) -> bool:
    """True of a draw for the first weights, or in a loader's worker. None may be missing."""
    return seen.kind == "draw" and not seen.step
