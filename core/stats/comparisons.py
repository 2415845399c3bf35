"""A case in two builds."""

import math
from dataclasses import replace

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement, Record, Survey, Timing
from torchtrend.model.report import Comparison, PhaseChange, Verdict
from torchtrend.stats import metrics
from torchtrend.stats.estimates import MAX_LOG_RATIO, Estimate, estimate
from torchtrend.stats.pairing import round_values, took_turns
from torchtrend.stats.verdicts import decide, passes_screen, why_unsure

# Peaks repeat to within a few pages, or one huge page; beyond that, growth must matter.
MEMORY_GROWTH_BYTES, MEMORY_GROWTH_RATIO = 3 * 2**20, 1.1


def paired_estimate(baseline: Record, candidate: Record) -> Estimate | None:
    values = round_values(baseline.samples, candidate.samples)
    return estimate(list(values.values())) if values else None


def compare(
    case: Case, baseline: Record, candidate: Record, threshold: float, strict_same: bool = False
) -> Comparison:
    before, after = baseline.measurement, candidate.measurement
    comparison = _figures(case, before, after, threshold)
    if before.failure or after.failure:
        return _failed(comparison, before, after)
    comparison = replace(comparison, metrics=metrics.changes(before, after, strict_same, threshold))
    values = list(round_values(baseline.samples, candidate.samples).values())
    if not values or not before.timing or not after.timing:
        return replace(comparison, reason=comparison.doubt or _why_untimed(baseline, candidate))
    found = estimate(values)
    verdict = decide(found, threshold, strict_same)
    low, high = bounds(found.centre, found.radius)
    # The paired ratio is more exact than either time, so the two times are made to give it.
    middle = math.sqrt(before.timing.seconds * after.timing.seconds)
    timed = replace(
        comparison,
        verdict=verdict,
        ratio=math.exp(found.centre),
        low=low,
        high=high,
        baseline_seconds=middle * math.exp(-found.centre / 2),
        candidate_seconds=middle * math.exp(found.centre / 2),
        rounds=found.rounds,
        took_turns=took_turns(baseline.samples, candidate.samples),
    )
    if timed.doubt and not timed.is_slower:
        return replace(timed, verdict="unsure", low=None, high=None, reason=timed.doubt)
    if case.screen and verdict in ("same", "unsure") and passes_screen(values, case.screen):
        why = (
            f"Only screened, which rules out a change of {case.screen:g} times or more. "
            "Select it by its name to have it decided."
        )
        bound = case.screen
        return replace(
            timed, verdict="unsure", screened=True, low=1 / bound, high=bound, reason=why
        )
    if verdict == "unsure":
        return replace(timed, reason=why_unsure(found, threshold, strict_same))
    return timed


def _why_untimed(baseline: Record, candidate: Record) -> str:
    samples = baseline.samples + candidate.samples
    if baseline.samples and candidate.samples and any(sample.disturbed for sample in samples):
        return "The card throttled throughout. That rules out nothing. Let it cool, and run again."
    return (
        "Measuring ended before the two builds had taken turns at it. That rules out nothing. "
        "Run it again, alone or with a larger budget."
    )


def mirrored(found: Comparison) -> Comparison:
    """Its verdict and interval, had the builds been given the other way round."""
    opposite: dict[Verdict, Verdict] = {"slower": "faster", "faster": "slower"}
    baseline_alone_failed = (found.error or "").startswith(f"In {found.baseline}: ")
    return Comparison(
        case=found.case,
        workload=found.workload,
        baseline=found.candidate,
        candidate=found.baseline,
        verdict=opposite.get(found.verdict, found.verdict),
        ratio=found.ratio and 1 / found.ratio,
        low=found.high and 1 / found.high,
        high=found.low and 1 / found.low,
        outputs=found.outputs,
        newly_fails=baseline_alone_failed and found.candidate_first_call_seconds is not None,
        threshold=found.threshold,
        metrics=[metrics.mirrored(one) for one in found.metrics],
    )


def bounds(centre: float, radius: float) -> tuple[float | None, float | None]:
    if radius > MAX_LOG_RATIO:
        return None, None
    return math.exp(centre - radius), math.exp(centre + radius)


def memory_grew(before: Survey | None, after: Survey | None) -> bool:
    if not before or not after or before.peak_bytes is None or after.peak_bytes is None:
        return False
    allowed = max(before.peak_bytes * MEMORY_GROWTH_RATIO, before.peak_bytes + MEMORY_GROWTH_BYTES)
    return after.peak_bytes > allowed


def _figures(case: Case, before: Measurement, after: Measurement, threshold: float) -> Comparison:
    old, new = before.timing, after.timing
    return Comparison(
        case=case.name,
        workload=case.workload,
        op=case.op,
        family=case.family,
        baseline=before.build,
        candidate=after.build,
        verdict="unsure",
        threshold=threshold,
        baseline_seconds=old.seconds if old else None,
        candidate_seconds=new.seconds if new else None,
        baseline_host_seconds=old.host_seconds if old else None,
        candidate_host_seconds=new.host_seconds if new else None,
        baseline_device_seconds=old.device_seconds if old else None,
        candidate_device_seconds=new.device_seconds if new else None,
        baseline_first_call_seconds=before.survey.first_call_seconds if before.survey else None,
        candidate_first_call_seconds=after.survey.first_call_seconds if after.survey else None,
        baseline_peak_bytes=before.survey.peak_bytes if before.survey else None,
        candidate_peak_bytes=after.survey.peak_bytes if after.survey else None,
        memory_grew=memory_grew(before.survey, after.survey),
        outputs=before.outputs.get(after.build, "unchecked"),
        difference=before.differences.get(after.build),
        phases=_phases(before, after) if old and new else [],
        program=after.program or before.program,
        doubt=after.doubt or before.doubt,
    )


def _phases(before: Measurement, after: Measurement) -> list[PhaseChange]:
    changes = []
    for name in {**before.phases, **after.phases}:
        old, new = before.phases.get(name, Timing(0)), after.phases.get(name, Timing(0))
        changes.append(
            PhaseChange(name, old.seconds, new.seconds, old.host_seconds, new.host_seconds)
        )
    return changes


def _failed(comparison: Comparison, before: Measurement, after: Measurement) -> Comparison:
    failures = {one.build: one.failure for one in (after, before) if one.failure}
    build, worst = min(failures.items(), key=lambda item: item[1].verdict != "error")
    alike = [name for name, other in reversed(failures.items()) if other.reason == worst.reason]
    where = " and ".join(alike) if len(alike) > 1 else build
    return replace(
        comparison,
        verdict=worst.verdict,
        error=f"In {where}: {worst.reason}\n{worst.traceback}".strip(),
        newly_fails=before.failure is None and before.survey is not None,
        outputs="unchecked",
        difference=None,
    )
