"""From the records of a case in two builds to their comparison."""

import math
from dataclasses import replace

from torchtrend.model.cases import Case
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import CaseFailure, Comparison, PhaseChange
from torchtrend.model.measurements import Failure, Measurement, Record, Timing
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.results import ResultCheck
from torchtrend.model.warnings import new_warnings
from torchtrend.stats import limits, rounds, together, trials
from torchtrend.stats.estimates import Estimate, estimate
from torchtrend.stats.pairing import round_values


def paired_estimate(baseline: Record, candidate: Record) -> Estimate | None:
    log_ratios = round_values(baseline.samples, candidate.samples)
    lent_spread = baseline.measurement.lent_spread
    return estimate(list(log_ratios.values()), lent_spread) if log_ratios else None


def compare(
    case: Case, baseline: Record, candidate: Record, threshold: float, strict_same: bool = False
) -> Comparison:
    """Return the comparison without its causes, which `diagnosis.causes.explain` adds."""
    before, after = baseline.measurement, candidate.measurement
    comparison = Comparison(
        case=case.name,
        workload=case.workload,
        op=case.op,
        family=case.family,
        own=not case.built_in,
        baseline=before.build,
        candidate=after.build,
        threshold=threshold,
        baseline_timing=before.timing,
        candidate_timing=after.timing,
        phases=_phases(before, after) if before.timing and after.timing else [],
        program=after.program or before.program,
        doubt=after.doubt or before.doubt,
    )
    if before.failure or after.failure:
        return replace(comparison, failure=_failure(before, after))

    mean = together.change(before, after, threshold)
    screen = together.screen_of(case, mean)

    def judge(metric: Metric, floor: float | None = None) -> Change | None:
        if metric != "time":
            return _trial_change(metric, before, after, threshold, strict_same, floor)
        time = _time_change(screen, baseline, candidate, threshold, strict_same, floor)
        if time and comparison.doubt and time.verdict != "worse":
            return replace(
                time, verdict="unsure", low=None, high=None, screened=False, unsettled=None
            )
        return time

    changes = {metric: change for metric in METRICS if (change := judge(metric))}
    if case.program:
        changes = limits.apply(changes, judge, case.program.limits, before, after, threshold)
    time = changes.get("time")
    samples = baseline.samples + candidate.samples
    results = before.results.get(after.build)
    disturbed = any(sample.disturbed for sample in samples)
    return replace(
        comparison,
        changes=changes,
        together=mean,
        results=results,
        warnings=new_warnings(before.warnings, after.warnings),
        failure=_failure_to_resume(results, before.build, after.build) if results else None,
        took_turns=not time or not any(sample.alone for sample in samples),
        throttled=not time and disturbed and bool(baseline.samples and candidate.samples),
    )


def trial_changes(
    before: Measurement, after: Measurement, threshold: float, strict_same: bool
) -> dict[Metric, Change]:
    """Return the change in each metric of which both builds have trials."""
    changes = (_trial_change(metric, before, after, threshold, strict_same) for metric in METRICS)
    return {change.metric: change for change in changes if change}


def _trial_change(
    metric: Metric,
    before: Measurement,
    after: Measurement,
    threshold: float,
    strict_same: bool,
    floor: float | None = None,
) -> Change | None:
    old, new = before.trials.get(metric), after.trials.get(metric)
    if not old or not new:
        return None
    if METRICS[metric].paired:
        return rounds.change_in_paired_trials(metric, old, new, threshold, strict_same, floor)
    if metric == "peak_memory":
        floor = floor or trials.peak_floor(before, after)
    return trials.change_in_trials(metric, old, new, strict_same, floor)


def _time_change(
    screen: float | None,
    baseline: Record,
    candidate: Record,
    threshold: float,
    strict_same: bool,
    floor: float | None,
) -> Change | None:
    before, after = baseline.measurement.timing, candidate.measurement.timing
    log_ratios = list(round_values(baseline.samples, candidate.samples).values())
    if not log_ratios or not before or not after:
        return None
    middle = math.sqrt(before.seconds * after.seconds)
    log_ratio = estimate(log_ratios, baseline.measurement.lent_spread)
    change = rounds.change_in_rounds("time", log_ratio, middle, threshold, strict_same, floor)
    return rounds.screened(change, log_ratios, screen) if screen else change


def _phases(before: Measurement, after: Measurement) -> list[PhaseChange]:
    changes = []
    for name in {**before.phases, **after.phases}:
        old, new = before.phases.get(name, Timing(0)), after.phases.get(name, Timing(0))
        changes.append(
            PhaseChange(name, old.seconds, new.seconds, old.host_seconds, new.host_seconds)
        )
    return changes


def _failure_to_resume(results: ResultCheck, baseline: str, candidate: str) -> CaseFailure | None:
    """Return a failure if the program's own `torch.load` no longer opens its checkpoint."""
    broken = next((each for each in results.checkpoints if each.is_loaded), None)
    if not broken or not results.decides:
        return None
    error = broken.error.splitlines()[0].strip()
    reason = f"It cannot resume from {broken.name}, which it saved in {baseline}. {error}"
    return CaseFailure(Failure("error", reason, broken.error), [candidate], works_in=baseline)


def _failure(before: Measurement, after: Measurement) -> CaseFailure:
    """Return the failure to show: an error before a lacking feature, and the candidate's first."""
    failures = [(side.build, side.failure) for side in (before, after) if side.failure]
    _, shown = max(reversed(failures), key=lambda item: item[1].verdict == "error")
    builds = [build for build, failure in failures if failure.reason == shown.reason]
    working = (side.build for side in (before, after) if side.survey and not side.failure)
    return CaseFailure(shown, builds, works_in=next(working, None))
