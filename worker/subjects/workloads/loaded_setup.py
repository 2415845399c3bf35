"""One set-up, held by the probes of several builds at once."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure
from torchtrend.stats import growth
from torchtrend.worker.machine import USABLE_MEMORY_SHARE, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.lanes import lanes_that_fit
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.subjects.workloads.probe_process import ProbeFailed
from torchtrend.worker.subjects.workloads.probes import Probes, setup_of

WARM_UP_SECONDS = 0.0005
MAX_LEAK_ROOM_BYTES = 2**28  # that a held heap prepares for what calls will leak
HELD_HEAP_GROWTH = 1.5  # a heap that is never given back grows beyond what is in use
MAX_SHARED_BYTES = 6 * 2**30  # that more than two probes may hold of one set-up together
MIN_SETUPS_FOR_TWO_LANES = 4  # with fewer, a round is mostly the import, which uses both cores


class LoadedSetup:
    """The variants of one set-up, ready to be called in some builds."""

    def __init__(self, probes: Probes, results: Results, cases: Sequence[Case]) -> None:
        self.probes, self.results, self.cases = probes, results, cases
        self.call_seconds: dict[str, dict[str, float]] = defaultdict(dict)  # by case, then build
        self.failures: dict[str, dict[str, Failure]] = defaultdict(dict)  # by case, then build

    def builds_that_fit(self) -> int:
        """Return how many builds can hold the set-up in memory at the same time."""
        host, device = _held_bytes(self.results, self.cases)
        count, card = float(len(self.results.builds)), self.probes.context.machine.card
        if host > 2**24:  # asking the system takes a millisecond, and less than this always fits
            usable_bytes = USABLE_MEMORY_SHARE * available_bytes()
            count = min(count, max(2, MAX_SHARED_BYTES / host), usable_bytes / host)
        if device and card and (free_bytes := card.free_bytes()):
            count = min(count, free_bytes / device)
        return max(1, int(count))

    @contextmanager
    def held_by(self, builds: Sequence[str]) -> Iterator[None]:
        """Set up and warm up in those builds, pin them for the block, and then clear them."""
        probes = self.probes
        for build in builds:
            probes.revive(build)
        self._set_up([build for build in builds if probes.is_alive(build)])
        for case in self.cases:
            self._warm_up(case, [build for build in builds if self.can_run(case, build)])
        with probes.pinned(builds):
            yield
        for build in builds:
            self.results.add_printed(self.cases[0], build, probes.processes[build].take_output())
        if any(call_limit(self.results, case) < math.inf for case in self.cases):
            probes.retire(builds)  # what has piled up may outlive the set-up
        probes.clear(builds)

    def can_run(self, case: Case, build: str) -> bool:
        works = build not in self.failures[case.name] and self.results.works(case, build)
        return works and self.probes.is_alive(build)

    def ask(self, case: Case, build: str, command: str, **arguments: object) -> Any:
        """Return the probe's reply, or None if the case fails in this build, now or earlier."""
        if self.can_run(case, build):
            with self._catching_failure([case], build):
                return self.probes.ask(build, case, command, **arguments)
        return None

    def _set_up(self, builds: Sequence[str]) -> None:
        room = int(sum(map(self._leaked_bytes, self.cases)))
        for build in builds:
            heap = {"layout": random.getrandbits(32), "hold_heap": self.results.options.hold_heap}
            self.probes.send(build, "set_up", case=setup_of(self.cases[0]), room=room, **heap)
        for build in builds:
            with self._catching_failure(self.cases, build):
                self.probes.receive(build)

    def _leaked_bytes(self, case: Case) -> float:
        """Return what the case leaks over the calls of a round and of its warm-up."""
        per_call = max(growth.leaked_bytes(m.trials) for m in self.results.measurements(case))
        return per_call and min(MAX_LEAK_ROOM_BYTES, 2 * per_call * call_limit(self.results, case))

    def _warm_up(self, case: Case, builds: Sequence[str]) -> None:
        """Warm the builds up at the same time, unless they would have to share a card."""
        surveys = (measurement.survey for measurement in self.results.measurements(case, builds))
        limits = {
            "seconds": WARM_UP_SECONDS,
            "first": max([1, *(survey.compiled_by_call for survey in surveys if survey)]),
            "most": int(min(2**20, call_limit(self.results, case) / 8)),
        }
        for group in [[b] for b in builds] if self.probes.context.machine.card else [builds]:
            for build in group:
                self.probes.send(build, "warm_up", variant=case.variant, **limits)
            for build in group:
                with self._catching_failure([case], build):
                    self.call_seconds[case.name][build] = self.probes.receive(build, case)

    @contextmanager
    def _catching_failure(self, cases: Sequence[Case], build: str) -> Iterator[None]:
        try:
            yield
        except ProbeFailed as error:
            for case in cases:
                self.failures[case.name].setdefault(build, error.failure)


def call_limit(results: Results, case: Case) -> float:
    """Return how often one set-up may be called. It is finite if any build leaks or drifts."""
    return min((growth.call_limit(m.trials) for m in results.measurements(case)), default=math.inf)


def cycles_of(results: Results, case: Case) -> dict[str, int]:
    """Return, by build, the number of calls after which their times repeat."""
    return {m.build: m.calls.cycle for m in results.measurements(case) if m.calls}


def count_probe_lanes(
    context: Context, results: Results, cases: Sequence[Case], setup_count: int
) -> int:
    if setup_count < MIN_SETUPS_FOR_TWO_LANES:
        return 1
    return lanes_that_fit(context, _held_bytes(results, cases)[0])


def _held_bytes(results: Results, cases: Sequence[Case]) -> tuple[float, float]:
    """Return the most host and device memory that one probe takes to hold any of the cases."""
    surveys = [m.survey for case in cases for m in results.measurements(case) if m.survey]
    host = max((survey.needs_host_bytes for survey in surveys), default=0)
    device = max((survey.needs_device_bytes for survey in surveys), default=0)
    return host * HELD_HEAP_GROWTH, device * HELD_HEAP_GROWTH
