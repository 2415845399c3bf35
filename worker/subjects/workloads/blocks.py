"""One set-up in one round: every build holds it, and builds and variants take turns at blocks."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Sample, Timing
from torchtrend.stats import schedule
from torchtrend.stats.pairing import round_values
from torchtrend.worker.measuring.failures import FailurePolicy, Incident
from torchtrend.worker.measuring.lanes import THROTTLED
from torchtrend.worker.measuring.results import Key, Results
from torchtrend.worker.subjects.workloads.loaded_setup import LoadedSetup, call_limit, cycles_of
from torchtrend.worker.subjects.workloads.probes import Probes

DEVICE_TIME_CALLS = 9  # each flushes the device's cache, so there are few


@dataclass
class _Turn:
    """The probe's replies for one case in one build, in one round."""

    calls: int = 0  # in each block
    blocks: list[Any] = field(default_factory=list)
    new_setups: list[int] = field(default_factory=list)
    on_device: Any = None


def time_setup(
    probes: Probes,
    results: Results,
    failures: FailurePolicy,
    cases: Sequence[Case],
    round: int,
    turn_seconds: float,
) -> None:
    has_conflict = any(case.name in failures.conflicts for case in cases)
    size = 1 if has_conflict else LoadedSetup(probes, results, cases).builds_that_fit()
    for group, builds in enumerate(_group_builds(results, cases, size, round)):
        turns = time_group(probes, results, failures, cases, builds, turn_seconds)
        for case in cases:
            for build in results.working_builds(case):
                if (turn := turns[case.name, build]).blocks:
                    sample = replace(_as_sample(round, turn), group=group, alone=size == 1)
                    results.add_sample(case, build, sample)


def time_group(
    probes: Probes,
    results: Results,
    failures: FailurePolicy,
    cases: Sequence[Case],
    builds: Sequence[str],
    turn_seconds: float,
) -> Mapping[Key, _Turn]:
    """Time builds side by side. A case whose rounds scatter is set up several times."""
    max_setups, block_seconds = 1, turn_seconds
    if scattering := [case for case in cases if _scatters(results, case)]:
        timings = (m.timing for case in scattering for m in results.measurements(case, builds))
        slowest = max((timing.seconds for timing in timings if timing), default=0.0)
        max_setups, block_seconds = schedule.setups(slowest, turn_seconds)
    allowed_seconds = schedule.TURN_WITH_SETUPS * turn_seconds * len(builds) * len(cases)
    plans: dict[str, schedule.Turns] = {}  # made at the first set-up, and kept for the others
    turns: dict[Key, _Turn] = defaultdict(_Turn)
    started = probes.context.budget_clock()
    for done in range(1, max_setups + 1):
        setup = LoadedSetup(probes, results, cases)
        with setup.held_by(builds):
            ready = [case for case in cases if setup.call_seconds[case.name]]
            plans |= {c.name: _plan(setup, c, block_seconds) for c in ready if c.name not in plans}
            blocks = _take_blocks(setup, ready, plans)
            for case in ready:
                for build, calls in plans[case.name].calls.items():
                    turn = turns[case.name, build]
                    turn.calls = calls
                    _add_blocks(setup, case, build, turn, blocks[case.name, build])
        seconds_after_next = (probes.context.budget_clock() - started) * (done + 1) / done
        if any(setup.failures.values()) or seconds_after_next > allowed_seconds:
            break
    for case in cases:
        working = [build for build in builds if results.works(case, build)]
        failed = setup.failures[case.name]
        incidents = [Incident(case, build, failed[build]) for build in working if build in failed]
        failures.report_round(case, len(working), incidents)
    return turns


def _scatters(results: Results, case: Case) -> bool:
    samples = ([results.record(case, build).samples for build in pair] for pair in results.pairs)
    threshold = results.options.threshold_of(case.name)
    return any(schedule.scatters(round_values(*pair).values(), threshold) for pair in samples)


def _plan(setup: LoadedSetup, case: Case, seconds: float) -> schedule.Turns:
    results, call_seconds = setup.results, dict(setup.call_seconds[case.name])
    for build in call_seconds:  # earlier rounds know better than a warm-up does
        if timing := results.measurement(case, build).timing:
            call_seconds[build] = timing.seconds
    device_type = results.options.device_type
    plan = schedule.plan_turns(call_seconds, seconds, device_type, cycles_of(results, case))
    return schedule.within(plan, call_limit(results, case))


def _take_blocks(
    setup: LoadedSetup, cases: Sequence[Case], plans: Mapping[str, schedule.Turns]
) -> Mapping[Key, list[Any]]:
    """Take blocks in random order, until each case has its planned number or they are steady."""
    card, done = setup.probes.context.machine.card, Counter[str]()
    blocks: dict[Key, list[Any]] = defaultdict(list)

    def needs_more(case: Case) -> bool:
        plan, count = plans[case.name], done[case.name]
        if count >= plan.blocks or count % 4:
            return count < plan.blocks
        series = ([block["seconds"] for block in blocks[case.name, b]] for b in plan.calls)
        return not all(map(schedule.steady, series))

    while cases := list(filter(needs_more, cases)):
        for case in _shuffled(cases):
            plan = plans[case.name]
            turn = {"lead_in": plan.lead_in, "count": plan.blocks_in_a_row}
            for build, calls in _shuffled(list(plan.calls.items())):
                for block in setup.ask(case, build, "blocks", calls=calls, **turn) or ():
                    block["disturbed"] = card is not None and card.disturbed()
                    blocks[case.name, build].append(block)
            done[case.name] += plan.blocks_in_a_row
    return blocks


def _add_blocks(setup: LoadedSetup, case: Case, build: str, turn: _Turn, blocks: list[Any]) -> None:
    context = setup.probes.context
    if (card := context.machine.card) and blocks and not turn.blocks:
        calls = min(DEVICE_TIME_CALLS, len(blocks) * turn.calls)
        turn.on_device = setup.ask(case, build, "device_time", calls=calls)
        survey = setup.results.measurement(case, build).survey
        # If the device had to wait for launches, its kernels' own time is the better figure.
        if turn.on_device and not turn.on_device["ahead"] and survey and survey.kernel_seconds:
            turn.on_device["seconds"] = min(turn.on_device["seconds"], survey.kernel_seconds)
    if card and any(block["disturbed"] for block in blocks):
        context.notes.append(THROTTLED.format(card.name))
    if turn.blocks:
        turn.new_setups.append(len(turn.blocks))
    turn.blocks += blocks


def _as_sample(round: int, turn: _Turn) -> Sample:
    blocks, on_device = turn.blocks, turn.on_device
    calm = [block for block in blocks if not block["disturbed"]] or blocks
    names = dict.fromkeys(name for block in calm for name in block["phases"])
    on_host = {name: median(block["phases"].get(name, 0.0) for block in calm) for name in names}
    phases = {name: Timing(seconds) for name, seconds in on_host.items()}
    if on_device:
        for name, seconds in on_device["phases"].items():
            phases[name] = Timing(seconds, on_host.get(name, 0.0), seconds)
    return Sample(
        round=round,
        calls=turn.calls,
        seconds=[block["seconds"] for block in blocks],
        disturbed=[index for index, block in enumerate(blocks) if block["disturbed"]],
        host_seconds=median(block["host_seconds"] for block in calm) if on_device else None,
        device_seconds=on_device["seconds"] if on_device else None,
        phases=phases,
        new_setups=turn.new_setups,
    )


def _group_builds(
    results: Results, cases: Sequence[Case], size: int, round: int
) -> list[list[str]]:
    """Return groups of at most `size` builds, to be timed one group after another."""
    builds = results.undecided_builds(cases)
    if len(builds) <= size:
        return [_shuffled(builds)]
    if size == 1:  # in alternating order, so that going first favours no build
        return [[build] for build in builds[:: -1 if round % 2 else 1]]
    pairs = [pair for pair in results.all_pairs if set(pair) <= set(builds)]
    rounds = {c.pair: c.rounds for c in results.compare(cases[0], pairs)}
    return _shuffled(schedule.groups(builds, rounds, size))


def _shuffled(items: Sequence[Any]) -> list[Any]:
    return random.sample(items, len(items))
