"""Conditions on a program's progress, such as `step % 500 == 0` and `step >= max_steps`.

The program's own counters are never changed. A condition is instead evaluated as if its counter
were `skipped` further on, which is zero until a loop has been cut short.
"""

from __future__ import annotations

import math
import operator
from typing import Any, Callable

from torchtrend.worker.probe.program import effects

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "In": lambda item, members: item in members,
}


class Condition:
    """A condition whose counter moves one way. It fires when the rare outcome comes."""

    ends = False  # firing ends the loop
    lasts = False  # once it has fired, it goes on doing so
    is_clock = False
    is_reset_by_firing = False

    def __init__(self, key: str, source: str) -> None:
        self.key, self.source = key, source
        self.position: float | None = None
        self.direction = 0
        self.skipped: float = 0
        self.odometer: float = 0  # how far a plain run would have moved the counter
        self.period: float | None = None
        self.restarts = self.firings = 0
        self.fired = False  # at the last evaluation
        self.within: set[Condition] | None = None  # those that must fire for it to be evaluated

    def move(self, position: float, in_same_visit: bool) -> None:
        """Take the counter's next value."""
        moved = 0 if self.position is None else position - self.position
        self.position = position
        if moved * self.direction >= 0:
            self.direction = self.direction or (moved > 0) - (moved < 0)
            self.odometer += abs(moved)
        else:
            self.turn_back(in_same_visit)

    def turn_back(self, in_same_visit: bool) -> None:
        self.restarts += 1
        self.direction, self.skipped = 0, 0

    def skip(self, distance: float) -> None:
        self.skipped += self.direction * (distance if self.is_clock else round(distance))

    @property
    def virtual(self) -> float:
        return (self.position or 0) + self.skipped

    def distance(self) -> float:
        """Return how far the counter must move for the next firing, which may be infinite."""
        raise NotImplementedError

    def fires(self) -> bool:
        raise NotImplementedError


class Every(Condition):
    """`counter % period == remainder`."""

    remainder = 0

    def distance(self) -> float:
        assert self.period
        if not self.direction or not 0 <= self.remainder < self.period:
            return math.inf
        return self.direction * (self.remainder - self.virtual) % self.period or self.period

    def fires(self) -> bool:
        assert self.period
        return self.virtual % self.period == self.remainder


class Among(Condition):
    """`counter in members`."""

    members: Any = ()

    def distance(self) -> float:
        ahead = (self.direction * (member - self.virtual) for member in self.members)
        return min((distance for distance in ahead if distance > 0), default=math.inf)

    def fires(self) -> bool:
        return self.virtual in self.members


class Countdown(Condition):
    """A comparison of two numbers, whose difference is its counter."""

    def __init__(
        self, key: str, source: str, name: str, if_true: str, if_false: str, is_clock: bool
    ) -> None:
        super().__init__(key, source)
        self._compare, self._effects = OPERATORS[name], (if_false, if_true)
        self.is_clock, self.lasts = is_clock, name not in ("Eq", "NotEq")
        self._usual: bool | None = None if self.lasts else name == "NotEq"
        self._start = math.inf  # the shortest way that it has had to go

    def move(self, position: float, in_same_visit: bool) -> None:
        super().move(position, in_same_visit)
        # A timer's work may outlast the time that it had run for, and so hide its reset.
        if self.is_clock and self.fired and self.skipped and not self.ends:
            self.turn_back(in_same_visit)
        if self._usual is None:
            self._usual, self._start = self.outcome(), abs(position) or math.inf
        self.ends = self._effects[not self._usual] == effects.END

    def turn_back(self, in_same_visit: bool) -> None:
        if self.fired and in_same_visit:  # as with `if step >= next_save: next_save += 500`
            self.period = self._start = min(self._start, abs(self.position or 0) + 1)
            self.is_reset_by_firing, self.lasts, self.skipped = True, False, 0
            self.odometer += 1
            return
        super().turn_back(in_same_visit)
        self._usual = None if self.lasts else self._usual

    def outcome(self) -> bool:
        return bool(self._compare(self.virtual, 0))

    def distance(self) -> float:
        gap = -self.direction * self.virtual
        if not self.direction or gap < 0 or not self._effects[not self._usual] or self.fires():
            return math.inf
        fires_at_zero = self._compare(0, 0) != self._usual
        return gap if fires_at_zero else gap + 1

    def fires(self) -> bool:
        return self.outcome() != self._usual and bool(self._effects[not self._usual])


class Track:
    """How fast a condition's counter moves with the passes of one visit to a loop."""

    def __init__(self, condition: Condition, passes: int, is_inner: bool) -> None:
        self.condition = condition
        self.is_inner = is_inner  # it moves within an inner loop, and is read when that ends
        self._restarts = condition.restarts
        # Where the counter stood, and after how many passes it came there.
        self._first = self._last = condition.odometer, passes
        self._moves = 0
        self.jumped: float = 0  # what this visit has made it skip
        self.firings_before = condition.firings
        self.lag = 0, 0  # its visit's, as of the last evaluation

    def jump(self, distance: float) -> None:
        if distance < math.inf:
            self.condition.skip(distance)
            self.jumped += distance

    def catch_up(self, lag: tuple[int, int], moved: float, is_first: bool) -> None:
        """Move a counter of an inner loop's passes on by the passes that were cut from that loop.

        `moved` is how far it has moved since the last evaluation, or at the first, its value.
        """
        condition, made, plain = self.condition, lag[0] - self.lag[0], lag[1] - self.lag[1]
        self.lag = lag
        counts_passes = made > 2 and abs(moved - made) <= 1 if is_first else moved > 1
        if counts_passes and not condition.is_clock:
            condition.direction = condition.direction or 1
            condition.skip(moved * (plain / made - 1))
            condition.odometer += moved * (plain / made - 1)

    def note(self, passes: int) -> None:
        odometer = self.condition.odometer
        if odometer != self._last[0]:
            self._moves += 1
            if self._moves == 2 and self._first[1] != self._last[1] - 1:
                self._first = self._last  # one that moves only every few passes began in between
            self._last = odometer, passes

    @property
    def speed(self) -> float:
        """The counter's movement in a pass, or zero if it is no counter of these passes."""
        # A countdown that fires in the very first pass turns back once before it gets going.
        is_steady = self.condition.restarts - self._restarts <= (0 if self.is_inner else 1)
        (start, first_pass), (end, last_pass) = self._first, self._last
        return (
            (end - start) / (last_pass - first_pass) if is_steady and last_pass > first_pass else 0
        )
