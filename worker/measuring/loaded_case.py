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
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes, setup_of
from torchtrend.worker.measuring.process import ProbeFailed

WARM_UP_SECONDS = 0.001
MOST_WARM_UP_CALLS, MOST_ROOM_BYTES = 2**20, 2**28
HELD_HEAP_GROWTH = 1.5  # a heap that is never given back grows beyond what is in use
NEGLIGIBLE_BYTES = 2**24
SHARED_BYTES = 6 * 2**30  # that more than two probes may hold of one set-up together


class LoadedCase:
    """The variants of one set-up, ready to be called in some builds."""

    def __init__(self, probes: Probes, results: JobResults, cases: Sequence[Case]) -> None:
        self.probes, self.results, self.cases = probes, results, cases
        self.call_seconds: dict[str, dict[str, float]] = defaultdict(dict)  # by case, then build
        self.failures: dict[tuple[str, str], Failure] = {}  # by case and build

    @contextmanager
    def held_by(self, builds: Sequence[str]) -> Iterator[None]:
        probes = self.probes
        for build in builds:
            probes.revive(build)
        ready = self._set_up([build for build in builds if probes.alive(build)])
        for case in self.cases:
            self._warm_up(case, [build for build in ready if self.can_run(case, build)])
        with probes.pinned(builds):
            yield
        for build in builds:
            self.results.add_printed(self.cases[0], build, probes.printed(build))
        if any(self.results.call_limit(case) < math.inf for case in self.cases):
            probes.retire(builds)  # what has piled up may outlive the set-up
        probes.clear(builds)

    def can_run(self, case: Case, build: str) -> bool:
        sound = (case.name, build) not in self.failures and build in self.results.working(case)
        return sound and self.probes.alive(build)

    def ask(self, case: Case, build: str, command: str, **arguments: object) -> Any:
        """None where the case fails in this build, now or earlier."""
        if self.can_run(case, build):
            with self._blaming([case], build):
                return self.probes.ask(build, case, command, **arguments)
        return None

    def _set_up(self, builds: Sequence[str]) -> list[str]:
        ready, room = [], int(sum(map(self._leaked_bytes, self.cases)))
        for build in builds:
            heap = {"layout": random.getrandbits(32), "hold_heap": self.results.options.hold_heap}
            self.probes.send(build, "set_up", case=setup_of(self.cases[0]), room=room, **heap)
        for build in builds:
            with self._blaming(self.cases, build):
                self.probes.receive(build)
                ready.append(build)
        return ready

    def _leaked_bytes(self, case: Case) -> float:
        """Over the calls of a round, with its warm-up."""
        every = (self.results.record(case, b).measurement.trials for b in self.results.builds)
        leaked = max(map(growth.leaked_bytes, every))
        return leaked and min(MOST_ROOM_BYTES, 2 * leaked * self.results.call_limit(case))

    def _warm_up(self, case: Case, builds: Sequence[str]) -> None:
        """Side by side, unless that would make builds share a card."""
        one_by_one = self.probes.bench.machine.card is not None
        most = int(min(MOST_WARM_UP_CALLS, self.results.call_limit(case) / 8))
        surveys = (self.results.record(case, build).measurement.survey for build in builds)
        first = max([1, *(survey.compiled_by_call for survey in surveys if survey)])
        for together in [[build] for build in builds] if one_by_one else [builds]:
            for build in together:
                self.probes.send(
                    build,
                    "warm_up",
                    variant=case.variant,
                    seconds=WARM_UP_SECONDS,
                    first=first,
                    most=most,
                )
            for build in together:
                with self._blaming([case], build):
                    self.call_seconds[case.name][build] = self.probes.receive(build, case)

    @contextmanager
    def _blaming(self, cases: Sequence[Case], build: str) -> Iterator[None]:
        try:
            yield
        except ProbeFailed as failed:
            for case in cases:
                self.failures.setdefault((case.name, build), failed.failure)


def held_bytes(results: JobResults, cases: Sequence[Case]) -> tuple[float, float]:
    """The most that one probe takes to hold any of them: of the host's memory, and the device's."""
    records = (results.record(case, build) for case in cases for build in results.builds)
    surveys = [record.measurement.survey for record in records if record.measurement.survey]
    host = max((one.needs_host_bytes for one in surveys), default=0)
    device = max((one.needs_device_bytes for one in surveys), default=0)
    return host * HELD_HEAP_GROWTH, device * HELD_HEAP_GROWTH


def builds_that_fit(probes: Probes, results: JobResults, cases: Sequence[Case]) -> int:
    host, device = held_bytes(results, cases)
    fit = float(len(results.builds))
    if host > NEGLIGIBLE_BYTES:  # asking the system takes a millisecond
        fit = min(fit, max(2, SHARED_BYTES / host), 0.7 * available_bytes() / host)
    if device and probes.bench.machine.card and (free := probes.bench.machine.card.free_bytes()):
        fit = min(fit, free / device)
    return max(1, int(fit))
