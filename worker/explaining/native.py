"""Which native functions gained and lost time, from samples of both builds at work on a case."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from torchtrend.diagnosis import native
from torchtrend.model.cases import Case
from torchtrend.model.causes import NativeChange
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.explaining import sampling, symbols
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.subjects.workloads.loaded_setup import LoadedSetup, call_limit, cycles_of
from torchtrend.worker.subjects.workloads.probes import Probes

TURN_SECONDS, MAX_TURNS, MAX_TRIES, MAX_SECONDS = 0.03, 24, 5, 4.0
MIN_SAMPLES, ENOUGH_SAMPLES = 30, 400  # of each build
SAMPLES_FOR_A_WHOLE_CHANGE = 100  # the count that is enough grows as the change's share shrinks
NOT_SAMPLED = "Native code was not sampled: {}."


@dataclass
class _BuildSamples:
    call_seconds: float  # as it was timed in the rounds
    functions: Counter[native.Function] = field(default_factory=Counter)
    turns: list[float] = field(default_factory=list)  # the seconds of a call in each


def sample(
    probes: Probes, results: Results, case: Case, comparison: Comparison, scale: float = 1.0
) -> list[NativeChange] | str:
    """Return the functions that changed, or why none is known. `scale` multiplies their times."""
    if LoadedSetup(probes, results, [case]).builds_that_fit() < 2:
        return NOT_SAMPLED.format("there was no memory for two builds")
    before = _BuildSamples(comparison.changes["time"].baseline)
    after = _BuildSamples(comparison.changes["time"].candidate)
    samples = {comparison.baseline: before, comparison.candidate: after}
    deadline = probes.context.now() + MAX_SECONDS
    for _ in range(MAX_TRIES):  # a small change takes more samples, and other processes
        if obstacle := _add_samples(LoadedSetup(probes, results, [case]), samples, deadline):
            return NOT_SAMPLED.format(obstacle)
        are_few = min(before.functions.total(), after.functions.total()) < MIN_SAMPLES
        ratio = median(new / old for old, new in zip(before.turns, after.turns, strict=True))
        was_slower = ratio >= math.sqrt(comparison.ratio or 1)
        seconds = before.call_seconds * scale, after.call_seconds * scale
        sides = [before.functions, after.functions]
        if was_slower and not are_few and (changes := native.sampled(sides, seconds)):
            return changes
        if probes.context.now() > deadline:
            break
        probes.retire(samples)
    if are_few:
        return NOT_SAMPLED.format("its calls gave too few samples")
    if was_slower:
        return "No one native function stands out."
    return "Nothing is known of its native code: it was not slower while it was sampled."


def _add_samples(
    setup: LoadedSetup, samples: Mapping[str, _BuildSamples], deadline: float
) -> str | None:
    """Sample the builds in turns. Return a clause that says why, if they cannot be sampled."""
    probes, results, (case,) = setup.probes, setup.results, setup.cases
    cycle = max(cycles_of(results, case).values(), default=1)
    max_calls = call_limit(results, case) / MAX_TURNS
    addresses = {build: Counter[int]() for build in samples}
    before, after = (side.call_seconds for side in samples.values())
    enough = min(ENOUGH_SAMPLES, SAMPLES_FOR_A_WHOLE_CHANGE * after / max(after - before, 1e-12))
    with setup.held_by(list(samples)):
        pids = {b: probes.processes[b].pids[0] for b in samples if setup.can_run(case, b)}
        if error := next(filter(None, map(sampling.refusal, pids.values())), None):
            return f"this system does not let us read /proc/PID/syscall ({error})"
        for _ in range(MAX_TURNS):
            for build, pid in pids.items():
                calls = min(TURN_SECONDS / samples[build].call_seconds, max_calls)
                calls = math.ceil(calls / cycle) * cycle
                with sampling.sampling(pid, addresses[build]):
                    if blocks := setup.ask(case, build, "blocks", calls=calls, lead_in=0):
                        samples[build].turns.append(blocks[0]["seconds"])
            has_enough = all(counts.total() >= enough for counts in addresses.values())
            if has_enough or setup.failures[case.name] or probes.context.now() > deadline:
                break
        if setup.failures[case.name] or len(pids) < len(samples):
            return "the case failed meanwhile"
        for build, pid in pids.items():
            samples[build].functions += symbols.functions(pid, addresses[build])
    return None
