"""Which native functions gained and lost time, from samples of both builds at work on a case."""

import math
from collections import Counter
from dataclasses import dataclass, field

from torchtrend.diagnosis import native
from torchtrend.model.cases import Case
from torchtrend.model.causes import NativeChange
from torchtrend.model.report import Comparison
from torchtrend.worker.explaining import sampling, symbols
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase, builds_that_fit
from torchtrend.worker.measuring.probes import Probes

TURN_SECONDS, MOST_TURNS, MOST_SECONDS = 0.06, 12, 4.0
FEWEST_SAMPLES, ENOUGH_SAMPLES = 30, 400  # of each build
NOT_SAMPLED = "Native code was not sampled: {}."


@dataclass
class _Side:
    addresses: Counter[int] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)  # of a call, in each turn


def sample(
    probes: Probes, results: JobResults, case: Case, timed: Comparison, scale: float = 1.0
) -> list[NativeChange] | str:
    """The times are those of `timed`, times `scale`. A sentence says why there are none."""
    seconds = {timed.baseline: timed.baseline_seconds, timed.candidate: timed.candidate_seconds}
    if builds_that_fit(probes, results, [case]) < 2:
        return NOT_SAMPLED.format("there was no memory for two builds")
    sides, loaded = {build: _Side() for build in seconds}, LoadedCase(probes, results, [case])
    cycle, most = max(results.cycles[case.name].values(), default=1), results.call_limit(case)
    with loaded.held_by(list(sides)):
        pids = {build: probes.pids(build)[0] for build in sides if loaded.can_run(case, build)}
        if why := next(filter(None, map(sampling.refusal, pids.values())), None):
            return NOT_SAMPLED.format(f"this system does not let us read /proc/PID/syscall ({why})")
        deadline = probes.bench.now() + MOST_SECONDS
        for _ in range(MOST_TURNS):
            for build, pid in pids.items():
                calls = min(TURN_SECONDS / (seconds[build] or 1), most / MOST_TURNS)
                calls = math.ceil(calls / cycle) * cycle
                with sampling.sampling(pid, sides[build].addresses):
                    block = loaded.ask(case, build, "block", calls=calls, lead_in=0)
                sides[build].seconds += [block["seconds"]] if block else []
            enough = all(one.addresses.total() >= ENOUGH_SAMPLES for one in sides.values())
            if enough or loaded.failures or probes.bench.now() > deadline:
                break
        if loaded.failures or len(pids) < 2:
            return NOT_SAMPLED.format("the case failed meanwhile")
        if any(one.addresses.total() < FEWEST_SAMPLES for one in sides.values()):
            return NOT_SAMPLED.format("its calls gave too few samples")
        counts = [symbols.functions(pids[build], one.addresses) for build, one in sides.items()]
    before, after = (min(one.seconds) for one in sides.values())
    if after / before < math.sqrt(timed.ratio or 1):
        return "Nothing is known of its native code: it was not slower while it was sampled."
    found = native.sampled(counts, [(one or 0) * scale for one in seconds.values()])
    return found or "No one native function stands out."
