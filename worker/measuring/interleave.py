"""One set-up in one round: every build holds it, and builds and variants take turns at blocks."""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Sample, Timing
from torchtrend.stats import schedule
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase, builds_that_fit
from torchtrend.worker.measuring.probes import Probes

DEVICE_TIME_CALLS = 9


def time_setup(
    probes: Probes, results: JobResults, cases: Sequence[Case], round: int, turn_seconds: float
) -> None:
    for builds in _groups_that_fit(probes, results, cases):
        loaded = LoadedCase(probes, results, cases)
        with loaded.held_by(builds):
            _take_turns(loaded, round, turn_seconds)
        for case in cases:
            for build in results.working(case):
                if failure := loaded.failures.get((case.name, build)):
                    results.fail(case, build, failure)


def _take_turns(loaded: LoadedCase, round: int, turn_seconds: float) -> None:
    card = loaded.probes.bench.machine.card
    cases = [case for case in loaded.cases if loaded.call_seconds[case.name]]
    plans = {case.name: _plan(loaded, case, turn_seconds) for case in cases}
    blocks: dict[tuple[str, str], list[Any]] = defaultdict(list)
    going, done = cases, 0
    while going:
        for case in _shuffled(going):
            plan = plans[case.name]
            for build, calls in _shuffled(list(plan.calls.items())):
                if block := loaded.ask(case, build, "block", calls=calls, lead_in=plan.lead_in):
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
                on_device = loaded.ask(case, build, "device_time", calls=cold) if card else None
                if loaded.can_run(case, build):
                    loaded.results.add_sample(case, build, _sample(round, calls, taken, on_device))


def _plan(loaded: LoadedCase, case: Case, turn_seconds: float) -> schedule.Turns:
    each = dict(loaded.call_seconds[case.name])
    for build in each:  # earlier rounds know better than a warm-up does
        if timing := loaded.results.record(case, build).measurement.timing:
            each[build] = timing.seconds
    return schedule.plan_turns(each, turn_seconds, loaded.results.options.device_type)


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


def _groups_that_fit(probes: Probes, results: JobResults, cases: Sequence[Case]) -> list[list[str]]:
    """All builds together, or where memory does not allow that, random groups one after another."""
    builds = _shuffled(sorted({build for case in cases for build in results.working(case)}))
    size = builds_that_fit(probes, results, cases)
    return [builds[start : start + size] for start in range(0, len(builds), size)]


def _shuffled(items: Sequence[Any]) -> list[Any]:
    return random.sample(items, len(items))
