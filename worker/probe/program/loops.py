"""The three functions that a rewritten program calls. `rewriting` shows where."""

from __future__ import annotations

import builtins
import itertools
import sys
from threading import get_ident
from typing import Any, Iterable, Iterator

from torchtrend.worker.probe.program import rewriting, trainers
from torchtrend.worker.probe.program.conditions import (
    OPERATORS,
    Among,
    Condition,
    Countdown,
    Every,
    Track,
)
from torchtrend.worker.probe.program.lengths import length_of
from torchtrend.worker.probe.program.progress import is_loader_worker, progress
from torchtrend.worker.probe.program.visits import Guide, Loop, Visit

# A loop over so few things, such as models or data sets, may do other work for each.
MAX_FEW_THINGS = 16
MAX_MEMBERS = 64  # of `step in members`

_WHILE = itertools.repeat(())
_loops: dict[str, Loop] = {}
_conditions: dict[str, Any] = {}
_guide = Guide()


def install(guide: Guide) -> None:
    global _guide
    _guide = guide
    names = {rewriting.LOOP: follow, rewriting.EVERY: every, rewriting.COMPARE: compare}
    vars(builtins).update(names)


def follow(site: Any, iterable: Iterable[Any] = _WHILE) -> Iterable[Any]:
    """Return what a loop iterates over, in a form that counts its passes and may end early."""
    if progress.is_compiling() or get_ident() != progress.thread:
        return iterable
    if not (loop := _loops.get(site[0])):
        loop = _loops[site[0]] = Loop(*site)
    if loop.is_retired or (not progress.visits and is_loader_worker()):
        return iterable
    if iterable is _WHILE and trainers.FILES.search(f"/{loop.source.rpartition(':')[0]}"):
        length = trainers.length(sys._getframe(1).f_locals.get("self"))
        return _passes(loop, iterable, length, is_trainers=True)
    return _passes(loop, iterable, length_of(iterable))


def _passes(
    loop: Loop, iterable: Iterable[Any], length: int | None, is_trainers: bool = False
) -> Iterator[Any]:
    progress.novelties += not loop.visits
    visit, was_left = Visit(loop, length, _guide), False
    loop.visits += 1
    progress.visits.append(visit)
    is_of_numbers = isinstance(getattr(iterable, "iterable", iterable), range) or iterable is _WHILE
    visit.is_few_things = not is_of_numbers and (length or MAX_FEW_THINGS + 1) <= MAX_FEW_THINGS
    if is_trainers:
        visit.needs_ending, visit.next_check = True, 1
    try:
        # Python closes this generator as soon as the program leaves its loop. The iterator
        # outlives that, so that a loader's shutdown is no part of a pass.
        for item in (_iterator := iter(iterable)):
            was_left = True
            yield item
            was_left = False
            del item
            if visit.end_pass():
                return
    finally:
        if visit in progress.visits:  # and not inherited by a fork
            visit.close(was_left)


def every(site: Any, counter: Any, period: Any, remainder: Any) -> Any:
    """Return `counter % period == remainder`, or its opposite if the site is negated."""
    is_negated = site[2]
    if (
        not (_is_followed() and type(counter) is type(period) is type(remainder) is int)
        or period < 1
    ):
        return counter % period != remainder if is_negated else counter % period == remainder
    if not (condition := _conditions.get(site[0])):
        condition = _conditions[site[0]] = Every(*site[:2])
    condition.period, condition.remainder = period, remainder
    return _evaluate(condition, counter, counter) != is_negated


def compare(site: Any, left: Any, right: Any) -> Any:
    """Return the site's comparison of the two."""
    outcome = OPERATORS[site[2]](left, right)
    if not _is_followed() or type(left) not in (int, float):
        return outcome
    if site[2] == "In":
        return _among(site, left, right) if site[3] and type(left) is int else outcome
    is_whole = type(left) is int and (
        type(right) is int or (type(right) is float and right.is_integer())
    )
    if not (is_whole or (site[5] and type(right) in (int, float))):
        return outcome
    if not (condition := _conditions.get(site[0])):
        key, source, name, if_true, if_false, _ = site
        condition = _conditions[key] = Countdown(key, source, name, if_true, if_false, not is_whole)
    _evaluate(condition, left - right, left)
    return condition.outcome() if condition.skipped else outcome


def _among(site: Any, counter: int, members: Any) -> bool:
    is_few = type(members) in (list, tuple, set, range) and len(members) <= MAX_MEMBERS
    if not is_few or any(type(member) is not int for member in members):
        return counter in members
    if not (condition := _conditions.get(site[0])):
        condition = _conditions[site[0]] = Among(*site[:2])
    condition.members = members
    return _evaluate(condition, counter, counter)


def _is_followed() -> bool:
    return not progress.is_compiling() and bool(progress.visits) and get_ident() == progress.thread


def _evaluate(condition: Condition, position: float, counter: float) -> bool:
    """Return whether the condition fires, once it has caught up with the passes that were cut."""
    visit, before = progress.visits[-1], condition.position
    track = visit.tracks.get(condition)
    condition.move(position, in_same_visit=track is not None)
    if track is None:
        track = visit.tracks[condition] = Track(condition, visit.passes, is_inner=False)
    if visit.lag != track.lag:
        track.catch_up(
            visit.lag, counter if before is None else abs(position - before), before is None
        )
    track.note(visit.passes)
    if condition.key in progress.forced:
        progress.forced.discard(condition.key)
        track.jump(0 if condition.fires() else condition.distance())
    if condition.within is None or condition.within:
        condition.within = (
            visit.fired if condition.within is None else condition.within
        ) & visit.fired
    condition.fired = condition.fires()
    if condition.fired:
        progress.novelties += not condition.firings
        condition.firings += 1
        visit.fired.add(condition)
    return condition.fired
