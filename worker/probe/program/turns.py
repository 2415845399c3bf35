"""A program in a round: it follows the worker's plan, and pauses between steps for its turns."""

from __future__ import annotations

import atexit
import math
import os
import threading
from time import thread_time
from typing import Any, Callable

from torchtrend.worker.probe import graphs, imports
from torchtrend.worker.probe.program import cards, channel, cores, ranks
from torchtrend.worker.probe.program.costs import IN_STEPS, PASSES, SECONDS, STEPS
from torchtrend.worker.probe.program.progress import (
    is_loader_worker,
    is_main_process,
    progress,
    rank,
    world_size,
)
from torchtrend.worker.probe.program.visits import Shortener, Visit

MEMORY_SECONDS = 0.2  # between readings within a turn, since they take a millisecond


class TurnTaker:
    """Runs as many steps as the worker has ordered, and then waits for its next order.

    It reports at the end of each block of steps. A turn is one block or several.
    """

    def __init__(self, plan: dict[str, Any]) -> None:
        self._device, self._block_steps = plan["device"], plan["block"]
        self._steps = self._turn_start = 0
        self._block_end = self._turn_end = self._warm_up = plan["warm_up"]
        self._ranks = ranks.Ranks()
        self._is_owner: dict[int, bool] = {}  # by process
        self._memory_at = 0.0
        self._lock = threading.Lock()
        self._thread: int | None = None  # of the last gate
        self._stop_recording: Callable[[int], Any] | None = None

    def is_owner(self) -> bool:
        """True in the one process that takes the turns."""
        if (pid := os.getpid()) not in self._is_owner:
            self._is_owner[pid] = is_main_process() and channel.claim()
            if self._is_owner[pid]:
                atexit.register(lambda: channel.send("steps", count=self._steps))
        return self._is_owner[pid]

    def wait_for_others(self, place: str) -> None:
        """Wait where the builds stop running at the same time, or begin to again."""
        channel.gate(place=place, device_bytes=0, ops=None)

    def on_step(self, *_: object) -> float:
        """Count a step. Return the seconds for which it has then waited for cards and ranks."""
        self._steps += 1
        if self._steps < self._block_end or graphs.is_capturing():
            return 0.0
        if own_rank := _later_rank():  # whose first block never ends, so it comes here at each step
            if (self._steps - self._warm_up) % self._block_steps == 0:
                cards.wait()
            self._ranks.report(own_rank, self._steps)
        elif not self.is_owner():
            self._block_end = math.inf
        elif self._lock.acquire(blocking=False):  # a server's threads may end steps at once
            try:
                return self._end_block()
            finally:
                self._lock.release()
        return 0.0

    def on_loop(self) -> None:
        """Hear that the main loop begins or is over."""
        self._ranks.on_loop(self._steps)
        if own_rank := _later_rank():
            self._ranks.report(own_rank, self._steps)

    def settle(self) -> float:
        """Wait until the cards and the other ranks have done the steps. Return the seconds."""
        started = progress.plain_clock()
        cards.wait()
        if rank() is not None:
            progress.skipped_seconds -= self._ranks.wait(self._steps, world_size())
        return progress.plain_clock() - started

    def _end_block(self) -> float:
        thread = threading.get_ident()
        if self._stop_recording and thread != self._thread:
            return 0.0  # only the thread that has started a profiler can stop it
        ends_turn, waited, at = self._steps >= self._turn_end, self.settle(), channel.clock()
        if not progress.is_warm:
            progress.warm_at = progress.plain_clock()
        is_paused = ends_turn or self._device == "cuda"  # its card is idle until we go on
        block = {
            "count": self._steps,
            "at": at,
            "plain_at": at + progress.skipped_seconds,
            "rank_seconds": self._ranks.waited_seconds,
            "cpu_seconds": thread_time() if thread == progress.thread else None,
            **(self._memory() if is_paused or at - self._memory_at > MEMORY_SECONDS else {}),
            "pid": os.getpid(),
            **channel.torch_facts(),
        }
        channel.send("block", **block)
        if ends_turn:
            ops = self._stop_recording and self._stop_recording(self._steps - self._turn_start)
            order = channel.gate(at=at, device_bytes=cards.peak_bytes(), ops=ops)
            _move_to_first_core()
            self._turn_start, self._turn_end = self._steps, self._steps + order["steps"]
            self._stop_recording = None
            if (order.get("profile") or order.get("calls_of")) and self._thread in (None, thread):
                from torchtrend.worker.probe import recording  # only now, since it imports torch

                self._stop_recording = recording.start(self._device, order)
            self._thread = thread
        elif is_paused:
            progress.skipped_seconds -= channel.clock() - at
        self._block_end = min(self._steps + self._block_steps, self._turn_end)
        return waited

    def _memory(self) -> dict[str, int]:
        self._memory_at = channel.clock()
        return channel.memory_facts()


class Follower(Shortener):
    """Shortens a program in a round, and counts the main loop's steps."""

    keeps_parts = True

    def __init__(self, plan: dict[str, Any], turns: TurnTaker) -> None:
        super().__init__(plan["caps"])
        self._main, self._turns = plan["main"], turns
        # One loop often serves both training and evaluation.
        self._needs_optimizer = plan["main_trains"]
        self._waits_at = plan["start_gate"]
        self._warm_up_steps = 0
        self._rotation = cores.Rotation(*plan["place"])
        if self._waits_at:
            imports.module_callbacks.append(self._rotation.on_import)

    def enter(self, visit: Visit) -> None:
        if visit.loop.key in self._waits_at:
            self._waits_at = ()
            if self._turns.is_owner():
                imports.module_callbacks.remove(self._rotation.on_import)
                self._turns.wait_for_others("start")
                atexit.register(self._wait_to_exit, os.getpid())
        _move_to_first_core()
        super().enter(visit)
        if visit.loop.key in self._main:
            visit.on_pass = self._on_main_pass
            self._turns.on_loop()

    def times_exactly(self, visit: Visit) -> bool:
        """True unless the loop lies within a step, whose host and card must be free to overlap."""
        is_cut = visit.passes + 1 >= visit.next_check
        return is_cut or not any(outer.is_steps for outer in progress.visits[:-1])

    def settle(self, visit: Visit) -> None:
        if visit.is_steps:
            visit.add_wait(self._turns.settle())

    def leave(self, visit: Visit) -> None:
        if visit.loop.key in self._main:
            self._turns.on_loop()
        self._warm_up_steps += visit.warm_up_passes
        if not progress.visits and is_main_process():
            totals = progress.totals
            parts = [
                [*key[0], seconds, totals[key[0], PASSES]]
                for key, seconds in totals.items()
                if isinstance(key, tuple) and key[1] == SECONDS
            ]
            steps = {"steps": totals.get(STEPS, 0), "warm_up_steps": self._warm_up_steps}
            seconds = totals.get(IN_STEPS, 0.0)
            channel.send("account", pid=os.getpid(), **steps, seconds=seconds, parts=parts)

    def _wait_to_exit(self, pid: int) -> None:
        if pid == os.getpid():
            self._turns.wait_for_others("exit")

    def _on_main_pass(self, visit: Visit) -> None:
        if not visit.is_steps:
            if self._needs_optimizer and not visit.count_of("optimizer"):
                return
            if not self._turns.is_owner():
                visit.on_pass = self._turns.on_step if _later_rank() else None
                self._turns.on_step()
                return
            visit.is_steps = True
        was_warm = progress.is_warm
        visit.add_wait(self._turns.on_step())
        if not was_warm:
            visit.restart_after_warm_up()


def _later_rank() -> int | None:
    """Return the rank of a process whose steps the leader waits for."""
    return None if not (own_rank := rank()) or is_loader_worker() else own_rank


def _move_to_first_core() -> None:
    if rank() is None:  # or it would push another rank aside
        cores.move_to(0)
