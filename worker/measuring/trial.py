"""One trial: a case's first calls in a probe that is as good as new, and the metrics they give."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from torchtrend.model.cases import Case
from torchtrend.model.digests import Digest
from torchtrend.model.measurements import Survey, Sync
from torchtrend.model.metrics import METRICS, Metric, Trial
from torchtrend.stats import growth
from torchtrend.worker.measuring import process_tree, uneven
from torchtrend.worker.measuring.probes import Probes, setup_of
from torchtrend.worker.measuring.watch import Watch

# A probe serves more cases until their set-ups and first calls have cost half a floor. So what
# they have left behind can spare the next one no more than that.
WEAR_SECONDS, WEAR_BYTES = METRICS["first_call"].floor / 2, METRICS["peak_memory"].floor / 2
# How far one process's figures stray: a time by a share of it, a peak by some pages.
FIRST_CALL_ERROR, LATER_CALL_ERROR, PEAK_ERROR_BYTES, SAMPLED_PEAK_ERROR = 0.1, 0.2, 2**20, 0.05
TREE_CALLS, TREE_SECONDS = 50, 0.5
PLACES: dict[str, tuple[Metric, Metric]] = {
    "host": ("peak_memory", "memory_growth"),
    "device": ("device_memory", "device_growth"),
}

_survey, _digest = TypeAdapter(Survey).validate_python, TypeAdapter(Digest).validate_python
_syncs = TypeAdapter[list[Sync] | None](list[Sync] | None).validate_python


@dataclass(frozen=True)
class Patience:
    """Seconds of calls."""

    stretch: float  # to look for uneven calls
    drift: float  # to look for drift
    growth: float  # to follow memory that grows


@dataclass(frozen=True)
class Seen:
    survey: Survey
    digest: Digest
    trials: dict[Metric, Trial] = field(default_factory=dict)
    cycle: int = 1
    faults: float = 0.0  # a call


def run(probes: Probes, case: Case, build: str, patience: Patience | None) -> Seen | list[str]:
    """With no `patience` it is a second look. Gives the variants instead, where it finds some."""
    watched = patience is not None and not case.screen
    source, wear = probes.wear.get(build, (case.source, 0.0))
    if watched and (source != case.source or wear >= 1):
        probes.retire([build])
        wear = 0.0
    probes.revive(build)
    probes.wear[build] = case.source, 1.0  # unless it ends well, and proves to be less
    asked = {"case": setup_of(case), "second_look": patience is None, "watched": watched}
    reply = probes.ask(build, case, "first_pass", **asked)
    if "variants" in reply:
        return list(reply["variants"])
    seen = Seen(_survey(reply["survey"]), _digest(reply["digest"]))
    if patience and watched:
        seen = _watched(probes, case, build, patience, seen, reply["trial"])
        probes.wear[build] = case.source, wear + _wear(seen, reply["trial"])
    if probes.bench.machine.card:
        found = probes.ask(build, case, "on_device")
        syncs, seconds = _syncs(found["syncs"]), found["kernel_seconds"]
        seen = replace(seen, survey=replace(seen.survey, syncs=syncs, kernel_seconds=seconds))
    return seen


def _watched(
    probes: Probes, case: Case, build: str, patience: Patience, seen: Seen, early: Any
) -> Seen:
    watch = Watch(probes, case, build, early["in_use"][1:])
    cycle = uneven.cycle_calls(watch, patience.stretch)
    watch.look_for_drift(patience.drift)
    watch.follow_growth(patience.growth)
    first, later = seen.survey.first_call_seconds, watch.call_seconds
    extra = max(0.0, first - later)
    trials: dict[Metric, Trial] = {
        "first_call": Trial(extra, FIRST_CALL_ERROR * extra + LATER_CALL_ERROR * later, first),
        "drift": growth.drift(watch.times),
    }
    for where, levels in watch.memory.items():
        peak, leak = PLACES[where]
        trials[leak] = growth.leak(levels)
        added = early["peak"][where] - early["in_use"][0][where]
        trials[peak] = Trial(growth.peak(added, levels), PEAK_ERROR_BYTES)
    if early["has_children"] and "peak_memory" in trials:
        tree = process_tree.peak_during(
            lambda: watch.stretch(1, 1, TREE_CALLS, TREE_SECONDS), *probes.pids(build)
        )
        largest = max(trials["peak_memory"].value, tree * (not trials["memory_growth"].value))
        trials["peak_memory"] = Trial(largest, PEAK_ERROR_BYTES + SAMPLED_PEAK_ERROR * largest)
    survey = replace(
        seen.survey,
        recompilations=seen.survey.recompilations + watch.recompilations,
        compiled_by_call=watch.compiled_by_call or 2 * bool(seen.survey.recompilations),
    )
    return Seen(survey, seen.digest, trials, 1 if trials["drift"].value else cycle, watch.faults)


def _wear(seen: Seen, early: Any) -> float:
    piles_up = any(METRICS[name].piles_up and one.value for name, one in seen.trials.items())
    if piles_up or early["imported"] or early["has_children"]:
        return 1.0
    start, *_, end = early["in_use"]
    kept = sum(max(0, end[where] - start[where]) for where in start)
    seconds: float = early["set_up_seconds"] + seen.trials["first_call"].value
    return max(seconds / WEAR_SECONDS, float(kept) / WEAR_BYTES)
