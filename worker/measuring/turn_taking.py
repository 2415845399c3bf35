"""One set-up in one round: every build holds it, and builds and variants take turns at blocks."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any

from torchtrend.analysis import schedule
from torchtrend.cases import Case
from torchtrend.measurements import Sample, Timing
from torchtrend.worker.machine import available_bytes
from torchtrend.worker.measuring.ledger import Ledger
from torchtrend.worker.measuring.probes import Probes, setup_of
from torchtrend.worker.measuring.process import ProbeFailed

WARM_UP_SECONDS = 0.002
DEVICE_TIME_CALLS = 9
HELD_HEAP_GROWTH = 1.5  # a heap that is never given back grows beyond what is in use
SHARED_BYTES = 6 * 2**30  # that more than two probes may hold of one set-up together


class Sitting:
    """The variants of one set-up, ready to be called in some builds."""

    def __init__(self, probes: Probes, ledger: Ledger, cases: Sequence[Case]) -> None:
        self.probes, self.ledger, self.cases = probes, ledger, cases
        self.call_seconds: dict[str, dict[str, float]] = defaultdict(dict)  # by case, then build

    @contextmanager
    def held_by(self, builds: Sequence[str]) -> Iterator[None]:
        probes = self.probes
        for build in builds:
            probes.revive(build)
        if self.ledger.options.hold_heap:
            probes.tell(builds, "hold_heap")
        ready = self._set_up([build for build in builds if probes.alive(build)])
        for case in self.cases:
            self._warm_up(case, [build for build in ready if self.can_run(case, build)])
        with probes.pinned(builds):
            yield
        for build in builds:
            self.ledger.add_printed(self.cases[0], build, probes.printed(build))
        probes.clear(builds)

    def can_run(self, case: Case, build: str) -> bool:
        return self.probes.alive(build) and build in self.ledger.working(case)

    def ask(self, case: Case, build: str, command: str, **arguments: object) -> Any:
        """None where the case fails in this build, now or earlier."""
        if self.can_run(case, build):
            with self._blaming([case], build):
                return self.probes.ask(build, case, command, **arguments)
        return None

    def _set_up(self, builds: Sequence[str]) -> list[str]:
        ready = []
        for build in builds:
            layout = random.getrandbits(32)
            self.probes.send(build, "set_up", case=setup_of(self.cases[0]), layout=layout)
        for build in builds:
            with self._blaming(self.cases, build):
                self.probes.receive(build)
                ready.append(build)
        return ready

    def _warm_up(self, case: Case, builds: Sequence[str]) -> None:
        """Side by side, unless that would make builds share a card."""
        one_by_one = self.probes.bench.machine.card is not None
        for together in [[build] for build in builds] if one_by_one else [builds]:
            for build in together:
                self.probes.send(build, "warm_up", variant=case.variant, seconds=WARM_UP_SECONDS)
            for build in together:
                with self._blaming([case], build):
                    self.call_seconds[case.name][build] = self.probes.receive(build, case)

    @contextmanager
    def _blaming(self, cases: Sequence[Case], build: str) -> Iterator[None]:
        try:
            yield
        except ProbeFailed as failed:
            for case in cases:
                if not self.ledger.record(case, build).measurement.failure:
                    self.ledger.fail(case, build, failed.failure)


def time_setup(
    probes: Probes, ledger: Ledger, cases: Sequence[Case], round: int, turn_seconds: float
) -> None:
    for builds in _groups_that_fit(probes, ledger, cases):
        sitting = Sitting(probes, ledger, cases)
        with sitting.held_by(builds):
            _take_turns(sitting, round, turn_seconds)


def _take_turns(sitting: Sitting, round: int, turn_seconds: float) -> None:
    card = sitting.probes.bench.machine.card
    cases = [case for case in sitting.cases if sitting.call_seconds[case.name]]
    plans = {case.name: _plan(sitting, case, turn_seconds) for case in cases}
    blocks: dict[tuple[str, str], list[Any]] = defaultdict(list)
    going, done = cases, 0
    while going:
        for case in _shuffled(going):
            plan = plans[case.name]
            for build, calls in _shuffled(list(plan.calls.items())):
                if block := sitting.ask(case, build, "block", calls=calls, lead_in=plan.lead_in):
                    block["disturbed"] = card is not None and card.disturbed()
                    blocks[case.name, build].append(block)
        done += 1
        going = [case for case in going if done < plans[case.name].blocks]
        if done % 4 == 0:
            series = {key: [block["seconds"] for block in got] for key, got in blocks.items()}
            unsteady = {name for (name, _), each in series.items() if not schedule.steady(each)}
            going = [case for case in going if case.name in unsteady]
    for case in cases:
        for build, calls in plans[case.name].calls.items():
            if taken := blocks[case.name, build]:
                cold = min(DEVICE_TIME_CALLS, len(taken) * calls)
                on_device = sitting.ask(case, build, "device_time", calls=cold) if card else None
                if sitting.can_run(case, build):
                    sitting.ledger.add_sample(case, build, _sample(round, calls, taken, on_device))


def _plan(sitting: Sitting, case: Case, turn_seconds: float) -> schedule.Turns:
    each = dict(sitting.call_seconds[case.name])
    for build in each:  # earlier rounds know better than a warm-up does
        if timing := sitting.ledger.record(case, build).measurement.timing:
            each[build] = timing.seconds
    return schedule.plan_turns(each, turn_seconds, sitting.ledger.options.device_type)


def _sample(round: int, calls: int, blocks: list[Any], on_device: Any) -> Sample:
    calm = [block for block in blocks if not block["disturbed"]] or blocks
    names = dict.fromkeys(name for block in calm for name in block["phases"])
    on_host = {name: median(block["phases"].get(name, 0.0) for block in calm) for name in names}
    phases = {name: Timing(seconds) for name, seconds in on_host.items()}
    if on_device:
        for name, seconds in on_device["phases"].items():
            phases[name] = Timing(seconds, on_host.get(name, 0.0), seconds)
    return Sample(
        round=round,
        calls=calls,
        seconds=[block["seconds"] for block in blocks],
        disturbed=[index for index, block in enumerate(blocks) if block["disturbed"]],
        host_seconds=median(block["host_seconds"] for block in calm) if on_device else None,
        device_seconds=on_device["seconds"] if on_device else None,
        phases=phases,
    )


def _groups_that_fit(probes: Probes, ledger: Ledger, cases: Sequence[Case]) -> list[list[str]]:
    """All builds together, or where memory does not allow that, random groups one after another."""
    builds = _shuffled(sorted({build for case in cases for build in ledger.working(case)}))
    size = builds_that_fit(probes, ledger, cases)
    return [builds[start : start + size] for start in range(0, len(builds), size)]


def builds_that_fit(probes: Probes, ledger: Ledger, cases: Sequence[Case]) -> int:
    records = (ledger.record(case, build) for case in cases for build in ledger.builds)
    surveys = [record.measurement.survey for record in records if record.measurement.survey]
    host = max((one.needs_host_bytes for one in surveys), default=0) * HELD_HEAP_GROWTH
    device = max((one.needs_device_bytes for one in surveys), default=0) * HELD_HEAP_GROWTH
    fit = float(len(ledger.builds))
    with suppress(ZeroDivisionError):
        fit = min(fit, max(2, SHARED_BYTES / host), 0.7 * available_bytes() / host)
    if device and probes.bench.machine.card and (free := probes.bench.machine.card.free_bytes()):
        fit = min(fit, free / device)
    return max(1, int(fit))


def _shuffled(items: Sequence[Any]) -> list[Any]:
    return random.sample(items, len(items))
