"""A program's first run, which learns what its loops do, and cuts them once it is getting long."""

from __future__ import annotations

import atexit
import math
import os
from time import process_time
from typing import Any

from torchtrend.worker.probe.program import channel, costs, waits
from torchtrend.worker.probe.program.costs import Cost
from torchtrend.worker.probe.program.progress import is_main_process, progress, rank
from torchtrend.worker.probe.program.visits import Guide, Visit

REPORT_SECONDS = 0.1
NOTABLE_SECONDS = 0.02  # a loop without a model's work is not reported until it has taken so long
VISIT_SECONDS = 0.25  # what a loop gets once the run is in a hurry
WORTH_CUTTING_SECONDS = 1.0
# A loop of unknown length may be a server's, which its client will end. Nor could we tell its cost.
UNKNOWN_LENGTH_SECONDS = 10.0
# One in which no model works may be preparing the data that the rest of the program relies on.
NO_MODEL_SECONDS = 30.0
MIN_REQUESTS = 10  # of a loop whose work another process does; a shorter one waits for processes
RETIRING_VISITS, RETIRING_SECONDS = 100, 0.002  # following a loop that small would slow the run


class Scout(Guide):
    """`cuts` is "all", "training" for the loops that hold an optimizer's steps, or "none"."""

    def __init__(self, cuts: str, hurry_seconds: float) -> None:
        self._cuts, self._hurry_seconds = cuts, hurry_seconds
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._report)

    def _reset(self) -> None:
        self._loops: dict[str, dict[str, Any]] = {}  # the sums of their visits that are over
        self._work_before: dict[Visit, float] = {}
        self._reported_at = 0.0

    def enter(self, visit: Visit) -> None:
        visit.on_pass, visit.next_check = self._report_if_due, 2
        self._work_before[visit] = channel.shared()[channel.WORK_COUNT]
        if visit.loop.key not in self._loops:
            self._loops[visit.loop.key] = {
                "key": visit.loop.key,
                "source": visit.loop.source,
                "outer": progress.visits[-1].loop.key if progress.visits else None,
                "entered_at": channel.clock(),
                "start_up_cpu_seconds": process_time(),
                "sums": {},
                "conditions": [],
            }

    def wants_cut(self, visit: Visit) -> bool:
        now = channel.clock()
        seconds, trains = now - visit.entered_at, visit.count_of("optimizer")
        if seconds < VISIT_SECONDS or not self._may_cut(visit):
            return False
        length, first_work_at = visit.plain_length(), channel.shared()[channel.FIRST_WORK_AT]
        pass_seconds = visit.seconds / visit.passes
        if not self._has_work(visit, length):
            whole_seconds = pass_seconds * (length or visit.passes)
            return seconds > self._hurry_seconds and whole_seconds > NO_MODEL_SECONDS
        if now - first_work_at < self._hurry_seconds:
            return False
        if length is not None:
            return (length - visit.passes) * pass_seconds > WORTH_CUTTING_SECONDS
        return bool(
            trains or visit.holds_a_cut or visit.loop.was_cut or seconds > UNKNOWN_LENGTH_SECONDS
        )

    def times_exactly(self, visit: Visit) -> bool:
        """True of a loop of a model's work. Among ranks, a wait in another could block a send."""
        if visit.count_of("optimizer") or visit.count_of("loader"):
            return True
        return bool(visit.count_of("module") or len(progress.visits) == 1) and rank() is None

    def leave(self, visit: Visit) -> None:
        loop = self._loops[visit.loop.key] = self._with_visit(visit)
        del self._work_before[visit]
        sums = loop["sums"]
        is_small = sums["seconds"] < RETIRING_SECONDS * sums["visits"] and not sums["with_work"]
        visit.loop.is_retired = is_small and sums["visits"] >= RETIRING_VISITS
        if visit.schedule or (not progress.visits and visit.seconds >= NOTABLE_SECONDS):
            self._report()

    def _may_cut(self, visit: Visit) -> bool:
        is_batches = visit.count_of("loader") in range(visit.passes - 1, visit.passes + 2)
        if self._cuts == "none" or (
            visit.is_few_things and not (is_batches and visit.count_of("loader"))
        ):
            return False
        return self._cuts == "all" or bool(visit.count_of("optimizer"))

    def _has_work(self, visit: Visit, length: int | None) -> bool:
        """True if a model works in its passes: in this thread, or in answer to its requests."""
        if progress.marks != visit.marks_before:
            return True
        elsewhere = channel.shared()[channel.WORK_COUNT] - self._work_before[visit]
        return bool((length or 0) >= MIN_REQUESTS and elsewhere >= max(1, visit.passes / 2))

    def _with_visit(self, visit: Visit) -> dict[str, Any]:
        """Return a loop's figures with those of one more visit, which may still be under way."""
        loop, length = self._loops[visit.loop.key], visit.length
        is_notable = visit.seconds >= NOTABLE_SECONDS or visit.schedule
        if is_notable and (visit.schedule or visit in progress.visits):
            length = visit.plain_length()
        elif visit not in progress.visits:
            length = visit.passes
        figures: Cost = {mark: visit.count_of(mark) for mark in progress.marks}
        figures.update(
            visits=1,
            passes=visit.passes,
            plain_passes=max(visit.passes, length or 0),
            seconds=channel.clock() - visit.entered_at,
            plain_seconds=visit.seconds,
            with_work=self._has_work(visit, length),
            cuttable=self._may_cut(visit),
            cut=visit.schedule is not None,
            endless=length is None,
        )
        sums = costs.add(loop["sums"], figures)
        counters = (track.condition.key for track in visit.tracks.values() if track.speed)
        return {**loop, "sums": sums, "conditions": list({*loop["conditions"], *counters})}

    def _report_if_due(self, visit: Visit) -> None:
        if channel.clock() - self._reported_at >= REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        if not is_main_process():
            self._reported_at = math.inf
            return
        under_way = {visit.loop.key: self._with_visit(visit) for visit in progress.visits}
        loops = [
            loop
            for loop in {**self._loops, **under_way}.values()
            if loop["sums"]["with_work"] or loop["sums"]["seconds"] >= NOTABLE_SECONDS
        ]
        if loops:
            facts = {"pid": os.getpid(), **channel.memory_facts(), **channel.torch_facts()}
            channel.send("loops", loops=loops, **facts)
        self._reported_at = channel.clock()
        if any(loop["sums"]["with_work"] for loop in loops):
            waits.start_sampling()
