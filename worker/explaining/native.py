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
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase, builds_that_fit
from torchtrend.worker.measuring.probes import Probes

TURN_SECONDS, MOST_TURNS, MOST_TRIES, MOST_SECONDS = 0.03, 24, 5, 4.0
FEWEST_SAMPLES, ENOUGH_SAMPLES = 30, 400  # of each build
NOT_SAMPLED = "Native code was not sampled: {}."
NOT_SHOWN = "Nothing is known of its native code: it was not slower while it was sampled."
NONE_STANDS_OUT = "No one native function stands out."


@dataclass
class _Side:
    call_seconds: float  # as it was timed
    samples: Counter[native.Function] = field(default_factory=Counter)
    turns: list[float] = field(default_factory=list)  # the seconds of a call in each


def sample(
    probes: Probes, results: JobResults, case: Case, timed: Comparison, scale: float = 1.0
) -> list[NativeChange] | str:
    """The times are those of `timed`, times `scale`. A sentence says why there are none."""
    if builds_that_fit(probes, results, [case]) < 2:
        return NOT_SAMPLED.format("there was no memory for two builds")
    sides = {
        timed.baseline: _Side(timed.baseline_seconds or 1),
        timed.candidate: _Side(timed.candidate_seconds or 1),
    }
    deadline = probes.bench.now() + MOST_SECONDS
    for _ in range(MOST_TRIES):  # a small change takes more samples, and other processes
        if why := _add_samples(LoadedCase(probes, results, [case]), sides, deadline):
            return NOT_SAMPLED.format(why)
        before, after = sides.values()
        if min(before.samples.total(), after.samples.total()) < FEWEST_SAMPLES:
            return NOT_SAMPLED.format("its calls gave too few samples")
        ratio = median(new / old for old, new in zip(before.turns, after.turns, strict=True))
        shown = ratio >= math.sqrt(timed.ratio or 1)
        seconds = before.call_seconds * scale, after.call_seconds * scale
        if shown and (found := native.sampled([before.samples, after.samples], seconds)):
            return found
        if probes.bench.now() > deadline:
            break
        probes.retire(list(sides))
    return NONE_STANDS_OUT if shown else NOT_SHOWN


def _add_samples(loaded: LoadedCase, sides: Mapping[str, _Side], deadline: float) -> str | None:
    """The builds take turns. A clause says why they could not."""
    probes, results, (case,) = loaded.probes, loaded.results, loaded.cases
    cycle, most = max(results.cycles[case.name].values(), default=1), results.call_limit(case)
    addresses = {build: Counter[int]() for build in sides}
    with loaded.held_by(list(sides)):
        pids = {build: probes.pids(build)[0] for build in sides if loaded.can_run(case, build)}
        if why := next(filter(None, map(sampling.refusal, pids.values())), None):
            return f"this system does not let us read /proc/PID/syscall ({why})"
        for _ in range(MOST_TURNS):
            for build, pid in pids.items():
                calls = min(TURN_SECONDS / sides[build].call_seconds, most / MOST_TURNS)
                calls = math.ceil(calls / cycle) * cycle
                with sampling.sampling(pid, addresses[build]):
                    block = loaded.ask(case, build, "block", calls=calls, lead_in=0)
                sides[build].turns += [block["seconds"]] if block else []
            enough = all(one.total() >= ENOUGH_SAMPLES for one in addresses.values())
            if enough or loaded.failures or probes.bench.now() > deadline:
                break
        if loaded.failures or len(pids) < len(sides):
            return "the case failed meanwhile"
        for build, pid in pids.items():
            sides[build].samples += symbols.functions(pid, addresses[build])
    return None
