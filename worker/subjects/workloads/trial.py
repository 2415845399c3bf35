"""One trial: a case's first calls in a probe that is as good as new, and the metrics they give."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from torchtrend.model.cases import Case
from torchtrend.model.compilations import Compilation
from torchtrend.model.digests import Digest, Leaf
from torchtrend.model.measurements import Calls, Measurement, Survey, Sync
from torchtrend.model.metrics import METRICS, Metric, Trial
from torchtrend.stats import growth
from torchtrend.worker.measuring.subject import read_compilation
from torchtrend.worker.subjects.workloads.probe_process import ProbeFailed
from torchtrend.worker.subjects.workloads.probes import Probes, setup_of
from torchtrend.worker.subjects.workloads.watch import Watch, WatchSeconds

# A case's first call can gain from what earlier cases have loaded into its probe. To keep that gain
# under half a floor, the probe is replaced once its cases have taken so much to start.
WEAR_SECONDS, WEAR_BYTES = METRICS["first_call"].floor / 2, METRICS["peak_memory"].floor / 2
FIRST_CALL_ERROR_SHARE, LATER_CALL_ERROR_SHARE = 0.1, 0.2  # how far one process's times stray
MEMORY_METRICS: dict[str, tuple[Metric, Metric]] = {
    "host": ("peak_memory", "memory_growth"),
    "device": ("device_memory", "device_growth"),
}

_read_survey = TypeAdapter(Survey).validate_python
_read_digest = TypeAdapter(Digest).validate_python
_read_leaves = TypeAdapter(list[Leaf]).validate_python
_read_syncs = TypeAdapter[list[Sync] | None](list[Sync] | None).validate_python


class HasVariants(Exception):
    """The workload returned variants that were not known when it was listed."""

    def __init__(self, variants: list[str]) -> None:
        self.variants = variants


@dataclass(frozen=True)
class TrialResult:
    survey: Survey
    digest: Digest
    trials: dict[Metric, Trial] = field(default_factory=dict)
    calls: Calls = field(default_factory=lambda: Calls(cycle=1, page_faults=0.0))
    has_imported: bool = False
    compilation: Compilation | None = None

    def add_to(self, measurement: Measurement) -> None:
        """Add a further trial. The survey keeps the smaller first call and peak."""
        for metric, trial in self.trials.items():
            measurement.trials.setdefault(metric, []).append(trial)
        assert measurement.survey is not None
        surveys = measurement.survey, self.survey
        peaks = [survey.peak_bytes for survey in surveys if survey.peak_bytes is not None]
        measurement.survey = replace(
            measurement.survey,
            first_call_seconds=min(survey.first_call_seconds for survey in surveys),
            peak_bytes=min(peaks, default=None),
            imports=self.survey.imports,  # the first trial may have met a cold disk
        )


def run(probes: Probes, case: Case, build: str, seconds: WatchSeconds | None) -> TrialResult:
    """Run a trial. Without `seconds`, it only checks the case's result a second time."""
    watched = seconds is not None and not case.screen
    source, wear = probes.wear.get(build, (case.source, 0.0))
    if watched and (source != case.source or wear >= 1):
        probes.retire([build])
        wear = 0.0
    probes.revive(build)
    probes.wear[build] = case.source, 1.0  # worn out, unless the trial ends well and shows less
    request = {"case": setup_of(case), "second_look": seconds is None, "watched": watched}
    reply = probes.ask(build, case, "first_pass", **request)
    if "variants" in reply:
        raise HasVariants(reply["variants"])
    result = TrialResult(_read_survey(reply["survey"]), _read_digest(reply["digest"]))
    if seconds and watched:
        result = _watch_calls(probes, case, build, seconds, result, reply["trial"])
        probes.wear[build] = case.source, wear + _wear(result, reply["trial"])
    # Later calls may compile again, but the seconds are those of the first call.
    if reply["compiles"] and (fields := probes.ask(build, case, "compilation")):
        fields["stage_seconds"] = reply["compiles"]["stage_seconds"]
        result = replace(result, compilation=read_compilation(fields, probes.context.secrets))
    if probes.context.machine.card:
        reply = probes.ask(build, case, "on_device")
        figures = {"syncs": _read_syncs(reply["syncs"]), "kernel_seconds": reply["kernel_seconds"]}
        result = replace(result, survey=replace(result.survey, **figures))
    return result


def with_nudge(probes: Probes, case: Case, build: str, digest: Digest) -> Digest:
    """Return the digest with the control for round-off, if the case can be nudged."""
    probes.revive(build)
    try:
        reply = probes.ask(build, case, "nudged", case=setup_of(case))
    except ProbeFailed:
        reply = {}
    probes.retire([build])
    if not reply:
        return digest
    controls = [*digest.controls, _read_leaves(reply["outputs"])]
    return replace(digest, controls=controls, nudged_dtypes=reply["dtypes"])


def _watch_calls(
    probes: Probes, case: Case, build: str, seconds: WatchSeconds, result: TrialResult, early: Any
) -> TrialResult:
    """Add the metrics that later calls show. `early` has the probe's figures of the first two."""
    watch = Watch(probes, case, build, early["in_use"][1:])
    cycle = watch.find_cycle(seconds.cycle)
    watch.look_for_drift(seconds.drift)
    watch.follow_growth(seconds.growth)
    first, later = result.survey.first_call_seconds, watch.call_seconds
    extra = max(0.0, first - later)
    error = FIRST_CALL_ERROR_SHARE * extra + LATER_CALL_ERROR_SHARE * later
    trials: dict[Metric, Trial] = {
        "first_call": Trial(extra, error, first),
        "drift": growth.drift(watch.times),
    }
    for place, levels in watch.memory.items():
        peak, leak = MEMORY_METRICS[place]
        trials[leak] = growth.leak(levels)
        added = early["peak"][place] - early["in_use"][0][place]
        trials[peak] = growth.peak_trial(growth.peak(added, levels))
    if early["has_children"] and "peak_memory" in trials:
        tree_bytes = watch.peak_with_children()
        leaks = trials["memory_growth"].value > 0
        largest = max(trials["peak_memory"].value, 0 if leaks else tree_bytes)
        trials["peak_memory"] = growth.peak_trial(largest, sampled=True)
    for place, loop in watch.peaks_with_garbage().items():
        peak, leak = MEMORY_METRICS[place]
        leaked_bytes = trials[leak].value * watch.calls
        held_bytes = watch.memory[place][-1].value - early["in_use"][0][place] - leaked_bytes
        largest = max(trials[peak].value, max(0.0, held_bytes) + loop.value)
        trials[peak] = Trial(largest, trials[peak].error + loop.error)
    survey = replace(
        result.survey,
        recompilations=result.survey.recompilations + watch.recompilations,
        compiled_by_call=watch.compiled_by_call or (2 if result.survey.recompilations else 0),
    )
    calls = Calls(1 if trials["drift"].value else cycle, watch.faults_per_call)
    return TrialResult(survey, result.digest, trials, calls, early["imported"])


def _wear(result: TrialResult, early: Any) -> float:
    """Return the share of its freshness that the probe has lost to this trial."""
    piles_up = any(METRICS[name].piles_up and trial.value for name, trial in result.trials.items())
    if piles_up or early["imported"] or early["has_children"]:
        return 1.0
    start, *_, end = early["in_use"]
    retained_bytes = sum(max(0, end[place] - start[place]) for place in start)
    seconds: float = early["set_up_seconds"] + result.trials["first_call"].value
    return max(seconds / WEAR_SECONDS, float(retained_bytes) / WEAR_BYTES)
