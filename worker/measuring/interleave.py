"""One set-up in one round: every build holds it, and builds and variants take turns at blocks."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement, Sample, Timing
from torchtrend.stats import schedule
from torchtrend.stats.pairing import round_values
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase, builds_that_fit
from torchtrend.worker.measuring.probes import Probes

DEVICE_TIME_CALLS = 9
THROTTLED = (
    "The {} slowed itself down at times, for heat or lack of power. Those timings were left out."
)


@dataclass
class _Taken:
    """The blocks of one case in one build, in this round."""

    blocks: list[Any] = field(default_factory=list)
    new_setups: list[int] = field(default_factory=list)
    on_device: Any = None


def time_setup(
    probes: Probes, results: JobResults, cases: Sequence[Case], round: int, turn_seconds: float
) -> None:
    size = builds_that_fit(probes, results, cases)
    for group, builds in enumerate(_groups(results, cases, size, round)):
        plans: dict[str, schedule.Turns] = {}
        taken: dict[tuple[str, str], _Taken] = defaultdict(_Taken)
        for loaded, seconds in _setups(probes, results, cases, builds, turn_seconds):
            with loaded.held_by(builds):
                _take_turns(loaded, plans, seconds, taken)
        for case in cases:
            for build in results.working(case):
                if failure := loaded.failures.get((case.name, build)):
                    results.fail(case, build, failure)
                elif (its := taken[case.name, build]).blocks:
                    sample = _sample(round, plans[case.name].calls[build], its)
                    results.add_sample(case, build, replace(sample, group=group, alone=size == 1))


def _setups(
    probes: Probes,
    results: JobResults,
    cases: Sequence[Case],
    builds: Sequence[str],
    turn_seconds: float,
) -> Iterator[tuple[LoadedCase, float]]:
    """One, or for a case that scatters as many as its turn has time for; with seconds of blocks."""
    most, seconds = 1, turn_seconds
    if scattering := [case for case in cases if _scatters(results, case)]:
        timings = (results.record(c, b).measurement.timing for c in scattering for b in builds)
        slowest = max((timing.seconds for timing in timings if timing), default=0.0)
        most, seconds = schedule.setups(slowest, turn_seconds)
    allowed = schedule.TURN_WITH_SETUPS * turn_seconds * len(builds) * len(cases)
    started = probes.bench.clock()
    for done in range(1, most + 1):
        yield (loaded := LoadedCase(probes, results, cases)), seconds
        if loaded.failures or (probes.bench.clock() - started) * (done + 1) / done > allowed:
            return


def _scatters(results: JobResults, case: Case) -> bool:
    samples = ([results.record(case, build).samples for build in pair] for pair in results.pairs)
    threshold = results.options.threshold_of(case.name)
    return any(schedule.scatters(round_values(*both).values(), threshold) for both in samples)


def _take_turns(
    loaded: LoadedCase,
    plans: dict[str, schedule.Turns],
    turn_seconds: float,
    taken: Mapping[tuple[str, str], _Taken],
) -> None:
    """Adds to `taken`. A plan is made at a round's first set-up, and holds for the others."""
    card = loaded.probes.bench.machine.card
    cases = [case for case in loaded.cases if loaded.call_seconds[case.name]]
    for case in (case for case in cases if case.name not in plans):
        plans[case.name] = _plan(loaded, case, turn_seconds)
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
            its, new = taken[case.name, build], blocks[case.name, build]
            if card and new and not its.blocks:
                cold = min(DEVICE_TIME_CALLS, len(new) * calls)
                its.on_device = loaded.ask(case, build, "device_time", calls=cold)
                _without_waiting(its.on_device, loaded.results.record(case, build).measurement)
            if card and any(block["disturbed"] for block in new):
                loaded.probes.bench.notes.append(THROTTLED.format(card.name))
            its.new_setups += [len(its.blocks)] * bool(its.blocks)
            its.blocks += new


def _without_waiting(on_device: Any, measured: Measurement) -> None:
    """Where the device had to wait for launches, its kernels' own time is the better figure."""
    kernel_seconds = measured.survey and measured.survey.kernel_seconds
    if on_device and not on_device["ahead"] and kernel_seconds:
        on_device["seconds"] = min(on_device["seconds"], kernel_seconds)


def _plan(loaded: LoadedCase, case: Case, turn_seconds: float) -> schedule.Turns:
    each = dict(loaded.call_seconds[case.name])
    for build in each:  # earlier rounds know better than a warm-up does
        if timing := loaded.results.record(case, build).measurement.timing:
            each[build] = timing.seconds
    results = loaded.results
    turns = schedule.plan_turns(
        each, turn_seconds, results.options.device_type, results.cycles[case.name]
    )
    return schedule.within(turns, results.call_limit(case))


def _sample(round: int, calls: int, taken: _Taken) -> Sample:
    blocks, on_device = taken.blocks, taken.on_device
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
        new_setups=taken.new_setups,
    )


def _groups(results: JobResults, cases: Sequence[Case], size: int, round: int) -> list[list[str]]:
    """All builds together, or where memory holds only `size`, groups one after another."""
    builds = sorted({build for case in cases for build in results.working(case)})
    if len(builds) <= size:
        return [_shuffled(builds)]
    if size == 1:  # in alternating order, so that going first favours no build
        return [[build] for build in builds[:: -1 if round % 2 else 1]]
    met = {
        one.pair: one.rounds
        for one in results.compared(cases[0], results.pairs + results.extra_pairs)
        if one.baseline in builds and one.candidate in builds
    }
    return _shuffled(schedule.groups(builds, met, size))


def _shuffled(items: Sequence[Any]) -> list[Any]:
    return random.sample(items, len(items))
