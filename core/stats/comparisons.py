"""A case in two builds."""

import math
from dataclasses import replace

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement, Record, Survey, Timing
from torchtrend.model.report import Comparison, PhaseChange
from torchtrend.stats.estimates import Estimate, estimate
from torchtrend.stats.pairing import round_values
from torchtrend.stats.verdicts import decide, why_unsure

# Peaks repeat to within a few pages, or one huge page; beyond that, growth must matter.
MEMORY_GROWTH_BYTES, MEMORY_GROWTH_RATIO = 3 * 2**20, 1.1
MAX_LOG_RATIO = 50.0  # keeps the bounds of a hopeless interval within a float


def paired_estimate(baseline: Record, candidate: Record) -> Estimate | None:
    values = round_values(baseline.samples, candidate.samples)
    return estimate(list(values.values())) if values else None


def compare(case: Case, baseline: Record, candidate: Record, threshold: float) -> Comparison:
    before, after = baseline.measurement, candidate.measurement
    comparison = _figures(case, before, after)
    if before.failure or after.failure:
        return _failed(comparison, before, after)
    found = paired_estimate(baseline, candidate)
    if found is None:
        throttled = baseline.samples and candidate.samples
        why = "The card throttled throughout." if throttled else "Measuring ended before its turn."
        return replace(comparison, reason=why)
    verdict = decide(found, threshold)
    low, high = bounds(found.centre, found.radius)
    return replace(
        comparison,
        verdict=verdict,
        ratio=math.exp(found.centre),
        low=low,
        high=high,
        rounds=found.rounds,
        reason=why_unsure(found, threshold) if verdict == "unsure" else None,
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


def _figures(case: Case, before: Measurement, after: Measurement) -> Comparison:
    old, new = before.timing, after.timing
    return Comparison(
        case=case.name,
        workload=case.workload,
        op=case.op,
        family=case.family,
        baseline=before.build,
        candidate=after.build,
        verdict="unsure",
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
        phases=_phases(before, after) if old and new else [],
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
    )
