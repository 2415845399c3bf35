"""Any two builds on a testbed, from the runs that measured them together."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

from torchtrend.analysis.comparisons import bounds
from torchtrend.errors import NotFoundError, UsageError
from torchtrend.report import Comparison, Summary
from torchtrend.runs import reports
from torchtrend.runs.history.beds import Bed
from torchtrend.store import charts, runs
from torchtrend.store.database import Database

MAX_RUNS = 40


@dataclass(frozen=True)
class Pair:
    """The document that `GET /api/v1/comparisons` gives."""

    testbed_id: int
    runs: list[int]  # that measured both; none where they were never measured together
    summary: Summary
    comparisons: list[Comparison]  # the worst first
    pruned: list[int]  # runs that had both, but paired others and have lost their samples


def compare(
    database: Database,
    bed: Bed,
    baseline: str,
    candidate: str,
    cases: Collection[str] | None = None,
) -> Pair:
    """Of each case the newest comparison that has a verdict, or else the newest."""
    one, other = bed.find(baseline), bed.find(candidate)
    if baseline == candidate:
        raise UsageError("Choose two different builds.")
    with database.read() as session:
        both = (
            charts.runs_with_both(session, bed.id, one.id, other.id, MAX_RUNS)
            if one and other
            else []
        )
    chosen: dict[str, tuple[int, Comparison]] = {}
    summaries = {}
    for run_id, pruned, *names in both:
        with suppress(NotFoundError):  # its samples are gone, and it had paired other builds
            comparisons, summaries[run_id] = _of_run(database, run_id, pruned, *names)
            for found in (found for found in comparisons if found.ratio or found.error):
                newer = chosen.get(found.case)
                if newer is None or newer[1].verdict == "unsure" != found.verdict:
                    chosen[found.case] = run_id, found
    kept = [found for name, found in chosen.items() if cases is None or name in cases]
    named = [
        found
        if found.key[1:] == (baseline, candidate)
        else replace(found, baseline=baseline, candidate=candidate)
        for _, found in kept
    ]
    used = sorted({run_id for run_id, _ in chosen.values()}, reverse=True)
    summary = _overall(baseline, candidate, kept, summaries)
    lost = [run_id for run_id, *_ in both if run_id not in summaries]
    return Pair(bed.id, used, summary, sorted(named, key=lambda found: found.rank), lost)


@lru_cache(maxsize=MAX_RUNS // 4)
def _of_run(
    database: Database, run_id: int, pruned: bool, baseline: str, candidate: str
) -> tuple[list[Comparison], Summary]:
    """A run that has ended changes only by being pruned."""
    with database.read() as session:
        return reports.pair(session, runs.get(session, run_id), baseline, candidate)


def _overall(
    baseline: str,
    candidate: str,
    found: Sequence[tuple[int, Comparison]],
    summaries: Mapping[int, Summary],
) -> Summary:
    """Runs are independent, so their errors add in squares. Within one, cases are not."""
    by_run = defaultdict(list)
    for run_id, comparison in found:
        if comparison.ratio:
            by_run[run_id].append(comparison)
    timed = sum(map(len, by_run.values()))
    if not timed:
        return Summary(baseline, candidate, None, None, None, 0, len(found))
    centre = fmean(math.log(one.ratio or 1) for its in by_run.values() for one in its)
    parts = [_radius_of_mean(its, summaries[id]) * len(its) / timed for id, its in by_run.items()]
    low, high = bounds(centre, math.hypot(*parts))
    return Summary(baseline, candidate, math.exp(centre), low, high, timed, len(found) - timed)


def _radius_of_mean(some: Sequence[Comparison], whole: Summary) -> float:
    """For most of a run, the run's own, widened. Else one that holds however errors go together."""
    if len(some) > max(1, whole.cases / 2):
        return _radius(whole) * whole.cases / len(some)
    return fmean(map(_radius, some))


def _radius(of: Comparison | Summary) -> float:
    return math.log(of.high / of.ratio) if of.high and of.ratio else math.inf
