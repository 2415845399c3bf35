"""A pair of builds in one number."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean, harmonic_mean

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Record
from torchtrend.model.report import Summary
from torchtrend.stats.estimates import (
    LEVEL,
    kept,
    ratio_bounds,
    residuals,
    t_quantile,
    trimmed_mean,
)
from torchtrend.stats.pairing import round_values


def summarize(
    baseline: str, candidate: str, cases: Sequence[Mapping[Hashable, float]], left_out: int
) -> Summary:
    """Return the geometric mean of cases, each given as its log ratios by job and round.

    Cases of one round share their processes, so their errors are added within a round before
    they are squared: a thousand cases do not average away one slow process.
    """
    if not cases:
        return Summary(baseline, candidate, None, None, None, 0, left_out)
    centre = fmean(trimmed_mean(list(values.values())) for values in cases)
    pulls: dict[Hashable, float] = defaultdict(float)
    for values in cases:
        count = kept(len(values))
        for round, residual in zip(values, residuals(list(values.values())), strict=True):
            pulls[round] += residual / math.sqrt(count * max(1, count - 1)) / len(cases)
    # Late rounds hold few cases, so the freedom is that of a typical case.
    rounds = harmonic_mean([kept(len(values)) for values in cases])
    radius = math.inf
    if min(map(len, cases)) > 1:
        radius = t_quantile(rounds - 1, LEVEL) * math.sqrt(sum(pull**2 for pull in pulls.values()))
    low, high = ratio_bounds(centre, radius)
    return Summary(baseline, candidate, math.exp(centre), low, high, len(cases), left_out)


def summarize_records(
    baseline: str,
    candidate: str,
    cases: Sequence[tuple[int, Case]],
    records: Mapping[tuple[str, str], Record],
) -> Summary:
    """Summarize cases, which come with their jobs' ids. `records` go by case and build."""
    measured: list[dict[Hashable, float]] = []
    for job_id, case in cases:
        before, after = records.get((case.name, baseline)), records.get((case.name, candidate))
        if not before or not after or before.measurement.failure or after.measurement.failure:
            continue
        if values := round_values(before.samples, after.samples):
            measured.append({(job_id, round): value for round, value in values.items()})
    return summarize(baseline, candidate, measured, len(cases) - len(measured))
