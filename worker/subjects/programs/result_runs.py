"""The untimed runs that check a program's results, and what they have seen.

| role      | build     | does                                                                     |
| reference | baseline  | Writes its values to a tape                                              |
| candidate | candidate | Follows it: logs how each value differs, and goes on with the tape's     |
| nudged    | baseline  | Follows it, with the inputs of its ops off by one unit in the last place |
| repeat    | baseline  | Follows it, and so shows the baseline's own scatter                      |
| reseeded  | baseline  | Follows it, with other seeds for the draws that cannot be replayed       |
| free      | baseline  | Is nudged and follows nothing, so its loss shows what round-off grows to |
| traced    | either    | Follows it up to one value, and reports the ops that led there           |
"""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from torchtrend.model.measurements import Failure
from torchtrend.model.observed import Draw, Followed, Key, Observation
from torchtrend.model.results import Difference
from torchtrend.worker.probe.program.results import FINISHED
from torchtrend.worker.subjects.programs.launcher import Extras, Lane
from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.program import ProgramSubject
from torchtrend.worker.subjects.programs.run import Event, Run

SEED = 0  # that of the first runs, whose losses are drawn beside the controls'
WATCH_SECONDS = 0.05

_read_observation = TypeAdapter(Observation).validate_python
_read_differences = TypeAdapter(dict[str, Difference]).validate_python
_read_draws = TypeAdapter(list[Draw]).validate_python


@dataclass(frozen=True)
class Order:
    role: str
    build: str
    options: Mapping[str, object] = field(default_factory=dict)  # for the hooks of that role


@dataclass(frozen=True)
class Outcome:
    events: Mapping[str, list[Event]]  # by kind, and empty for any other
    failure: Failure | None
    followed: Followed


class Tape:
    """A folder for the values of one reference run, and the runs that follow them."""

    def __init__(
        self,
        subject: ProgramSubject,
        lane: Lane,
        plan: Plan,
        seconds: float,
        command: Sequence[str] = (),
    ) -> None:
        self._subject, self._lane, self._plan = subject, lane, plan
        self._seconds, self._command, self._numbers = seconds, command, count()
        self._folder = Path(tempfile.mkdtemp(dir=subject.context.probe_script.parent))

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def observations(self) -> dict[Key, Observation]:
        return {
            (file.stem, entry["key"]): _read_observation(entry)
            for file in sorted(self._folder.glob("*.index"))
            for entry in _entries(file)
            if entry["kind"] != "state"
        }

    def run(self, *orders: Order) -> list[Outcome]:
        """Run the orders, at once where the program allows that."""
        # On a card, another run could change what cuDNN's autotuning chooses, and so the results.
        is_one_group = len(self._subject.group_builds([order.build for order in orders])) == 1
        if is_one_group and not self._subject.card_use.is_seen:
            return self._run_at_once(orders)
        return [outcome for order in orders for outcome in self._run_at_once([order])]

    def _run_at_once(self, orders: Sequence[Order]) -> list[Outcome]:
        logs = [self._folder / str(next(self._numbers)) for _ in orders]
        with ExitStack() as stack:
            runs = [
                self._start(stack, number, order, log)
                for number, (order, log) in enumerate(zip(orders, logs, strict=True))
            ]
            for run in runs:
                run.resume()
            while active := [run for run in runs if not _is_over(run)]:
                for run in active:
                    run.watch(WATCH_SECONDS)
                self._release_followers(orders, runs)
        return [
            Outcome(run.events, None if run.events["checked"] else run.failure, _followed(run, log))
            for run, log in zip(runs, logs, strict=True)
        ]

    def _start(self, stack: ExitStack, number: int, order: Order, log: Path) -> Run:
        log.mkdir()
        plan, context = self._plan, self._subject.context
        results = {"role": order.role, "folder": str(self._folder), "name": log.name}
        stop = {"stop_after": plan.stop_after if plan.stop_after < math.inf else None}
        lane = replace(self._lane, number=number, cores=context.machine.cores)
        hooks = plan.for_hooks() | {"seed": SEED, "results": results | stop | dict(order.options)}
        # The candidate waits for the reference. Other runs share cores, on which none must spin.
        is_alone = order.role in ("reference", "candidate")
        variables = [] if is_alone else [("OMP_WAIT_POLICY", "PASSIVE")]
        extras = Extras(self._command, variables, [self._folder])
        run = stack.enter_context(self._subject.launcher.start(lane, order.build, extras, **hooks))
        run.set_time_limit(self._seconds)
        return run

    def _release_followers(self, orders: Sequence[Order], runs: Sequence[Run]) -> None:
        for order, run in zip(orders, runs, strict=True):
            if order.role == "reference" and _is_over(run):
                run.sandbox.end()
                (self._folder / FINISHED).touch()


def _is_over(run: Run) -> bool:
    return run.ended or bool(run.events["checked"])


def _followed(run: Run, log: Path) -> Followed:
    entries = {
        (file.stem, entry["key"]): entry for file in log.glob("*.log") for entry in _entries(file)
    }
    return Followed(
        differences={
            key: _read_differences(entry["differences"]) for key, entry in entries.items()
        },
        sources={key: entry["source"] for key, entry in entries.items()},
        draws=_read_draws(run.events["draw"]),
        nudged_dtypes=[event["dtype"] for event in run.events["nudged"]],
    )


def _entries(file: Path) -> Iterator[Any]:
    return map(json.loads, file.read_text().split("\n")[:-1])  # the last is empty, or was cut off
