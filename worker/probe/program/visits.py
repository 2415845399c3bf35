"""One visit to a rewritten loop, from its first pass to its last, and what it costs a plain run."""

from __future__ import annotations

import math
from typing import Any, Callable

from torchtrend.worker.probe import graphs
from torchtrend.worker.probe.program import cards, channel, costs
from torchtrend.worker.probe.program.conditions import Condition, Track
from torchtrend.worker.probe.program.costs import (
    EVALUATIONS,
    IN_STEPS,
    PASSES,
    SECONDS,
    STEPS,
    Cost,
    Kind,
    Passes,
    Sample,
)
from torchtrend.worker.probe.program.endings import Schedule
from torchtrend.worker.probe.program.progress import is_main_process, progress, rank

MAX_WAITED_PASSES = 3  # for an ordinary pass to judge the others by, before a loop is cut
MAX_AGREED_VISITS = 16  # ranks agree through files, so a loop within each step must not ask


class Loop:
    """A loop in the program's source."""

    def __init__(self, key: str, source: str) -> None:
        self.key, self.source, self.visits = key, source, 0
        self.was_cut = self.is_retired = False


class Guide:
    """Says when to cut a loop, and hears what the loops do. This one lets them all run."""

    keeps_parts = False

    def enter(self, visit: Visit) -> None:
        """Set the visit's `on_pass` and `next_check`."""

    def wants_cut(self, visit: Visit) -> bool:
        return False

    def times_exactly(self, visit: Visit) -> bool:
        """True if a pass after which the loop may end is timed until the cards have done it.

        The host runs ahead of them, and what it has queued would count for the code that follows.
        """
        return False

    def settle(self, visit: Visit) -> None:
        """Wait for what the visit's passes have set going, before its cost is added up."""

    def leave(self, visit: Visit) -> None:
        """Hear that the visit is over."""


class Shortener(Guide):
    """Cuts each loop after the passes that the plan gives it."""

    def __init__(self, caps: dict[str, int]) -> None:
        self._caps = caps

    def enter(self, visit: Visit) -> None:
        visit.next_check = self._caps.get(visit.loop.key, math.inf)

    def wants_cut(self, visit: Visit) -> bool:
        return visit.passes >= self._caps.get(visit.loop.key, math.inf)


class Visit:
    def __init__(self, loop: Loop, length: int | None, guide: Guide) -> None:
        self.loop, self.length, self._guide = loop, length, guide
        self.passes, self.number = 0, loop.visits
        self.on_pass: Callable[[Visit], object] | None = None
        self.next_check: float = math.inf
        self.is_few_things = False  # each of which may be another kind of work
        self.needs_ending = False  # a trainer's loop, whose counters do not see our cuts
        self.is_steps = self.holds_a_cut = False
        self.warm_up_passes = 0  # steps that count as start-up
        self.fired: set[Condition] = set()  # in this pass
        self.tracks: dict[Condition, Track] = {}
        self.lag = 0, 0  # the passes that its cut inner loops made, and those of a plain run
        self.schedule: Schedule | None = None  # from when it is cut
        self.marks_before, self.entered_at = dict(progress.marks), channel.clock()
        self._special, self._novelties = Passes(), progress.novelties
        self._forced: list[Condition] = []  # in this pass
        self._first_forced: set[Kind] = set()  # the kinds that first came about by force
        self._before_cut: dict[Kind, int] = {}
        guide.enter(self)
        self._start = self._pass_start = self._cut_start = self._settled_start = self._now()

    @property
    def seconds(self) -> float:
        """The time of its finished passes in a plain run."""
        return self._pass_start[0] - self._start[0]

    def count_of(self, mark: str) -> int:
        return progress.marks[mark] - self.marks_before[mark]

    def plain_length(self) -> int | None:
        return (self.schedule or self._new_schedule()).length

    def end_pass(self) -> bool:
        """Count the pass that has just ended. Return True if the loop is to end here."""
        may_end = self.passes + 1 >= min(self.next_check, self.length or math.inf)
        if may_end and self._guide.times_exactly(self):
            cards.wait()
        self._count_pass()
        if self.on_pass:
            self.on_pass(self)
        return self.passes >= self.next_check and not graphs.is_capturing() and self._should_end()

    def add_wait(self, seconds: float) -> None:
        """Charge the finished passes with a wait that has followed them, for a card or a rank."""
        self._pass_start = self._pass_start[0] + seconds, self._pass_start[1]

    def _now(self) -> tuple[float, Cost]:
        return channel.clock() + progress.skipped_seconds, progress.totals

    def _count_pass(self) -> None:
        now = self._now()
        self.passes += 1
        is_novel = self._novelties != progress.novelties or self.passes == 1
        if self.fired or is_novel:
            kind = frozenset(self.fired)
            if self._forced:  # a frequent condition that fires by chance makes no kind of its own
                kind = frozenset(c for c in kind if c in self._forced or c.lasts)
                self._first_forced |= {kind} if is_novel else set()
            self._special.add(kind, _between(self._pass_start, now), is_novel)
            self._novelties, self.fired = progress.novelties, set()
        self._pass_start = now

    def restart_after_warm_up(self) -> None:
        """Count the passes so far as the program's start-up."""
        self.warm_up_passes, self._settled_start = self.passes, self._pass_start
        self._special = Passes()

    def _should_end(self) -> bool:
        if self.needs_ending and progress.cuts and self.passes >= (self.length or math.inf):
            return True
        if self.schedule is None:
            self.next_check = math.ceil(1.1 * self.passes)
            if self.needs_ending and self.length:
                self.next_check = min(self.next_check, max(self.length, self.passes + 1))
            if not self._agree("cut", self._guide.wants_cut(self) and self._can_be_cut()):
                return False
            self._cut()
        assert self.schedule
        self.schedule.add(self.tracks.values(), self.passes)
        keys = [c.key for c in self.schedule.next_to_force(self._rare_passes(self.schedule))]
        keys = self._agree("force", keys) or []
        self._force(set(keys))
        return not keys

    def _can_be_cut(self) -> bool:
        schedule = self._new_schedule()
        rare = self._rare_passes(schedule)
        has_ordinary = self.passes - self.warm_up_passes > rare.count()
        if not has_ordinary and self.passes <= self.warm_up_passes + 1 + MAX_WAITED_PASSES:
            return False
        needed = 2 * sum(not condition.ends for condition in schedule.unsampled(rare))
        return schedule.length is None or schedule.length - self.passes > needed

    def _agree(self, question: str, opinion: Any) -> Any:
        """Return the one answer of all ranks. In training the first leads, as it alone may log."""
        if (own_rank := rank()) is None:
            return opinion
        if (
            self.number >= MAX_AGREED_VISITS
            and not self.loop.was_cut
            and not self._guide.keeps_parts
        ):
            return False
        name = f"{question}-{self.loop.key}-{self.number}-{self.passes}"
        return channel.agree(name, opinion, waits=bool(own_rank and self.count_of("optimizer")))

    def _new_schedule(self) -> Schedule:
        schedule = Schedule(self.passes, self.length, self.seconds / max(1, self.passes))
        schedule.add(self.tracks.values(), self.passes)
        return schedule

    def _rare_passes(self, schedule: Schedule) -> Passes:
        return self._special.regrouped(schedule.is_rare)

    def _cut(self) -> None:
        self.schedule, self._cut_start, self.next_check = self._new_schedule(), self._pass_start, 0
        rare = self._rare_passes(self.schedule)
        self._before_cut = {kind: rare.count_with(kind) for kind in {*rare.settled, *rare.novel}}
        self.loop.was_cut, progress.cuts = True, progress.cuts + 1
        self._report_cut(None, [])

    def _force(self, keys: set[str]) -> None:
        assert self.schedule
        progress.forced -= {condition.key for condition in self._forced}
        self._forced = [condition for condition in self.tracks if condition.key in keys]
        for condition in self._forced:
            track, speed = self.tracks[condition], self.schedule.speeds.get(condition)
            if not (track.is_inner and speed):
                progress.forced.add(condition.key)
            elif (distance := condition.distance()) < math.inf:  # the inner loop does the rest
                track.jump(speed * max(0, math.ceil(distance / speed - 1e-6) - 1))

    def close(self, was_left: bool) -> None:
        """Add what a plain run spends here. `was_left` means by `break`, `return` or an error."""
        self._guide.settle(self)
        fired = set(self.fired)
        is_whole_pass = 2 * self.passes * (self._now()[0] - self._pass_start[0]) >= self.seconds
        if was_left and is_whole_pass:
            self._count_pass()
        elif self.schedule and self.schedule.length and any(c.ends for c in fired):
            self.schedule.length -= 1  # its last pass only finds that it is over
        progress.forced -= {condition.key for condition in self._forced}
        if self.schedule or (self._guide.keeps_parts and self.passes):
            self._account()
        progress.visits.remove(self)
        if progress.visits:
            self._hand_over(progress.visits[-1], fired)
        self._guide.leave(self)

    def _account(self) -> None:
        schedule = self.schedule or self._new_schedule()
        rare, whole = self._rare_passes(schedule), _between(self._settled_start, self._pass_start)
        settled = Sample(self.passes - self.warm_up_passes, whole)
        ordinary = rare.ordinary(settled) if settled.count else {}
        excesses = rare.excesses(ordinary)
        counts: dict[Kind, float] = {kind: rare.count_with(kind) for kind in excesses}
        length = self.passes
        extra: Cost = {}  # what a plain run adds to the passes that were made
        if self.schedule:
            length = max(schedule.cut_at, schedule.length or 0)
            extra = costs.add({}, _between(self._cut_start, self._pass_start), -1)
            extra = costs.add(extra, ordinary, length - schedule.cut_at)
            for kind, excess in excesses.items():
                later = schedule.occurrences_of(kind, self._before_cut.get(kind, 0))
                counts[kind] = self._before_cut.get(kind, 0) + later
                extra = costs.add(extra, excess, later)
                extra = costs.add(extra, rare.surplus(kind) if kind in self._first_forced else {})
            self._skip_counters(schedule, length)
            self._report_cut(extra[SECONDS], schedule.unreached(rare))
        progress.skipped_seconds += extra.get(SECONDS, 0.0)
        if self._guide.keeps_parts:
            parts = self._parts(costs.add(whole, extra), length, excesses, counts)
            progress.totals = costs.add(costs.add(progress.totals, extra), parts)

    def _parts(
        self, cost: Cost, length: int, excesses: dict[Kind, Cost], counts: dict[Kind, float]
    ) -> Cost:
        """Return the figures of this loop and its rare branches, given its whole cost."""
        parts: Cost = {}
        seconds = cost[SECONDS]
        for kind, excess in excesses.items():
            rarest = max(kind, key=lambda condition: (condition.period or math.inf, condition.key))
            added = counts[kind] * (excess[SECONDS] - excess.get(IN_STEPS, 0.0))
            part = rarest.key, rarest.source, "branch"
            parts = costs.add(parts, {(part, SECONDS): added, (part, PASSES): counts[kind]})
            if self.is_steps and excess.get(EVALUATIONS, 0) > 0.5:
                seconds -= added
        if self.is_steps:
            return costs.add(parts, {STEPS: length, IN_STEPS: seconds})
        part = self.loop.key, self.loop.source, "epochs" if cost.get(STEPS) else "loop"
        if not progress.is_warm:
            return {}
        seconds -= cost.get(IN_STEPS, 0.0) + max(0.0, progress.warm_at - self._start[0])
        return costs.add(parts, {(part, SECONDS): seconds, (part, PASSES): length})

    def _skip_counters(self, schedule: Schedule, length: int) -> None:
        """Move each condition to where a plain run leaves it, for the loops around this one."""
        for condition, speed in schedule.speeds.items():
            distance = speed * (length - self.passes)
            condition.odometer += distance
            if length > self.passes and not condition.is_reset_by_firing:
                condition.skip(distance - self.tracks[condition].jumped)

    def _report_cut(self, seconds: float | None, unreached: list[str]) -> None:
        """Tell the worker that the loop is being cut, or with `seconds`, what that has saved."""
        assert self.schedule
        if is_main_process():
            is_known = self.schedule.length is not None
            if self.needs_ending and not is_known:  # Lightning validates after the last batch
                unreached = [*unreached, self.loop.source] if self.count_of("optimizer") else []
            facts = {"key": self.loop.key, "source": self.loop.source, "is_known": is_known}
            channel.send(
                "cut",
                **facts,
                is_over=seconds is not None,
                seconds=seconds or 0.0,
                unreached=unreached,
            )

    def _hand_over(self, outer: Visit, fired: set[Condition]) -> None:
        """Give the conditions to the loop around this one, for which they may be rare."""
        for condition, track in self.tracks.items():
            if condition not in outer.tracks:
                outer.tracks[condition] = Track(condition, outer.passes, is_inner=True)
            outer.tracks[condition].note(outer.passes)
            if condition in fired or condition.firings > track.firings_before:
                outer.fired.add(condition)
        outer.holds_a_cut |= self.holds_a_cut or self.schedule is not None
        made, plain = self.lag
        if (
            self.schedule
            and not made
            and (self.count_of("optimizer") or not progress.marks["optimizer"])
        ):
            made, plain = self.passes, max(self.passes, self.schedule.length or 0)
        if made:
            outer.lag = outer.lag[0] + made, outer.lag[1] + plain


def _between(start: tuple[float, Cost], end: tuple[float, Cost]) -> Cost:
    totals = {} if end[1] is start[1] else costs.add(end[1], start[1], -1)
    return {**totals, SECONDS: end[0] - start[0]}
