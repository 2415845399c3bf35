"""Cutting one visit to a loop short, without losing what its later passes would have reached.

From the pass at which it is cut, a loop goes on only to bring about each rare condition that is
due in a plain run, such as that of an evaluation, and last the condition that ends it.
"""

from __future__ import annotations

import math
from typing import Iterable

from torchtrend.worker.probe.program.conditions import Condition, Track
from torchtrend.worker.probe.program.costs import Kind, Passes

MAX_TRIES = 4  # to make one condition fire: for the first time, once more, and some to spare
MIN_RARE_PASSES = 1.5  # a condition that fires more often than once in so many is ordinary


class Schedule:
    """When the conditions of one visit fire in a plain run."""

    def __init__(self, passes: int, length: int | None, pass_seconds: float) -> None:
        self.cut_at, self.length, self._pass_seconds = passes, length, pass_seconds
        self.speeds: dict[Condition, float] = {}
        self.due: dict[Condition, float] = {}  # the number of the pass in which it next fires
        self._tries: dict[Condition, int] = {}
        self._firings: dict[Condition, int] = {}  # how often it had fired when it was added

    def add(self, tracks: Iterable[Track], passes: int) -> None:
        """Add the conditions that are new and follow a counter, as they stand after `passes`."""
        for track in tracks:
            condition = track.condition
            if condition in self.due or not track.speed:
                continue
            speed = self._pass_seconds if condition.is_clock else track.speed
            ahead = 1 if condition.lasts and condition.fired else condition.distance() / speed
            due = passes + max(1, math.ceil(ahead - 1e-6)) if ahead < math.inf else ahead
            self.speeds[condition], self.due[condition] = speed, due
            self._firings[condition] = condition.firings
            # A clock gives each build another number of passes, and so says nothing of the work.
            if condition.ends and not condition.is_clock and due < math.inf:
                self.length = int(min(due, self.length or due))

    def is_rare(self, condition: Condition) -> bool:
        speed = self.speeds.get(condition)
        return bool(speed and (condition.period or math.inf) / speed >= MIN_RARE_PASSES)

    def occurrences(self, condition: Condition) -> float:
        """Return how often it fires in the passes that are cut."""
        due, length = self.due[condition], self.length
        if due == math.inf or (length is not None and due > length):
            return 0
        if condition.period and length is not None:
            return 1 + (length - due) * self.speeds[condition] // condition.period
        if condition.period:  # what gives the passes before the cut their share of it
            return self.cut_at * self.speeds[condition] / condition.period
        if condition.lasts and not condition.ends:
            return self.cut_at / 2 if length is None else length - due + 1
        return 1

    def occurrences_of(self, kind: Kind, passes_before_cut: int) -> float:
        occurrences: float = min(map(self.occurrences, kind))
        is_by_rate = self.length is None and any(condition.period for condition in kind)
        return occurrences - passes_before_cut if is_by_rate else occurrences

    def unsampled(self, passes: Passes) -> list[Condition]:
        """Return the conditions that have yet to fire, in the order in which to bring them on."""
        due = [c for c in self.due if self.is_rare(c) and self.occurrences(c)]
        wanted = [c for c in due if self._needs_sample(c, passes)]
        return sorted(wanted, key=lambda c: (c.ends, c.lasts, c.period or math.inf, c.key))

    def next_to_force(self, passes: Passes) -> list[Condition]:
        """Return the conditions for the next pass, or none if the loop may end."""
        wanted = [c for c in self.unsampled(passes) if self._tries.get(c, 0) < MAX_TRIES]
        chosen = wanted if wanted and wanted[0].ends else wanted[:1]
        for condition in chosen:
            self._tries[condition] = self._tries.get(condition, 0) + 1
        return [*chosen, *(outer for condition in chosen for outer in condition.within or ())]

    def unreached(self, passes: Passes) -> list[str]:
        """Return the lines of the work that a plain run comes to, and that could not be forced."""
        return [c.source for c in self.unsampled(passes) if not c.firings and not c.ends]

    def _needs_sample(self, condition: Condition, passes: Passes) -> bool:
        if condition.ends:
            return not any(c.ends and c.firings > self._firings[c] for c in self.due)
        if any(condition in kind for kind in passes.settled):
            return False
        # Its first pass may import or compile, so one that repeats gets a second.
        repeats = self.occurrences(condition) > 1 or (self.length is None and condition.period)
        return bool(repeats) or not any(condition in kind for kind in passes.novel)
