"""A program in a run that checks its results: it is cut as in the rounds, and counts its steps."""

from __future__ import annotations

import math
from typing import Any, Callable

from torchtrend.worker.probe.program import channel
from torchtrend.worker.probe.program.progress import is_main_process
from torchtrend.worker.probe.program.visits import Shortener, Visit


class StepCounter(Shortener):
    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan["caps"])
        self._main, self._trains = plan["main"], plan["main_trains"]
        self._stop_after = plan["results"]["stop_after"] or math.inf
        self._steps, self._in_steps = 0, bool(plan["marks"])
        self.is_over = False
        self.has_trained = False  # under torch.compile, 2.0 and 2.1 call no hook of an optimizer
        self.before_pass_ends: list[Callable[[], None]] = []
        self.after_step: list[Callable[[], None]] = []
        self.at_end: list[Callable[[], None]] = []

    @property
    def place(self) -> tuple[int, bool]:
        """The step that is under way and True, or else the last one that was made and False."""
        return self._steps + self._in_steps, self._in_steps

    def enter(self, visit: Visit) -> None:
        super().enter(visit)
        if visit.loop.key in self._main:
            visit.on_pass, self._in_steps = self._on_main_pass, True

    def leave(self, visit: Visit) -> None:
        if visit.loop.key in self._main:
            self._in_steps = False

    def on_mark(self, *_: object) -> None:
        self._steps += 1
        for callback in self.after_step:
            callback()
        if self._steps >= self._stop_after and not self.is_over:
            self.finish()
            if is_main_process():
                channel.send("checked")  # so the worker may end the program

    def finish(self) -> None:
        """Make the last observations."""
        for callback in () if self.is_over else self.at_end:
            callback()
        self.is_over = True

    def _on_main_pass(self, visit: Visit) -> None:
        for callback in self.before_pass_ends:
            callback()
        is_training = visit.count_of("optimizer") or self.has_trained
        self.has_trained = False
        if is_training or not self._trains:  # one loop may also evaluate
            self.on_mark()
