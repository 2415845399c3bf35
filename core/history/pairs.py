"""Any two builds on a testbed, from the runs that measured them together."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nlargest
from statistics import fmean
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached
from sqlalchemy.orm import Session

from torchtrend.diagnosis.causes import explain
from torchtrend.errors import NotFoundError, UsageError
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision, Gap, GapKind
from torchtrend.model.deltas import mark_of
from torchtrend.model.report import ACTIVE, Summary
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide
from torchtrend.stats.estimates import ratio_bounds
from torchtrend.stats.summary import summarize_records
from torchtrend.store import charts, jobs, results, runs, used_ops
from torchtrend.store.charts import Meeting
from torchtrend.store.database import Database
from torchtrend.store.tables import RunRow

NEWEST_RUNS, LARGEST_RUNS = 30, 10  # of those that had both builds, these are read
KEPT_COMPARISONS = 20_000  # about 30 MB


@dataclass(frozen=True)
class Pair:
    """Two builds, as all the runs that had both show them."""

    testbed_id: int
    decision: Decision
    runs: list[int]  # that measured both; none where they were never measured together
    summary: Summary
    comparisons: list[Comparison]  # the worst first
    pruned: list[int]  # runs that had both, but paired others and have lost their samples
    unread: int  # how many more had both, beyond the newest and the largest


class _Results(NamedTuple):
    comparisons: list[Comparison]
    summary: Summary
    revisions: dict[str, str]  # by case
    gaps: list[Gap]


def newest(database: Database, testbed: KnownTestbed) -> tuple[str, str] | None:
    """The newest release that has met an older one, after the one that its largest run had."""
    with database.read() as session:
        for new in reversed(testbed.releases):
            older = [build.id for build in testbed.releases if build.precedes(new)]
            if met := charts.meetings(session, testbed.id, older, new.id):
                most = max(one.cases for one in met)
                largest = [one for one in met if one.cases == most]
                paired = [one for one in largest if _is_paired(session, one)]
                old = max((one.baseline_id for one in paired or largest), key=older.index)
                return testbed.names[old], testbed.names[new.id]
    return None


def compare_builds(
    database: Database,
    testbed: KnownTestbed,
    baseline: str,
    candidate: str,
    cases: Collection[str] | None = None,
) -> Pair:
    """Of each case's newest revision, the newest comparison that has a verdict, or else any."""
    one, other = testbed.find(baseline), testbed.find(candidate)
    baseline, candidate = testbed.name_of(baseline), testbed.name_of(candidate)
    if baseline == candidate:
        raise UsageError("Choose two different builds.")
    with database.read() as session:
        met = charts.meetings(session, testbed.id, [one.id], other.id) if one and other else []
    largest = nlargest(LARGEST_RUNS, met, key=lambda meeting: meeting.cases)
    wanted, read = sorted({*met[:NEWEST_RUNS], *largest}, reverse=True), {}
    for meeting in wanted:
        with suppress(NotFoundError):  # its samples are gone, and it had paired other builds
            read[meeting.run_id] = _of_run(database, meeting)
    chosen = _choose(read)
    kept = [found for name, found in chosen.items() if cases is None or name in cases]
    named = [
        found
        if found.pair == (baseline, candidate)
        else replace(found, baseline=baseline, candidate=candidate)
        for _, found in kept
    ]
    with database.read() as session:
        named = used_ops.marked(session, named)
    selected = {name for its in read.values() for name in its.revisions}
    selected = selected if cases is None else selected.intersection(cases)
    used = sorted({run_id for run_id, _ in kept})
    gaps = [gap for run_id in used for gap in read[run_id].gaps]
    gaps = [replace(gap, among_runs=len(used) > 1) for gap in gaps]
    if len(read) < len(wanted):
        gaps.append(Gap("unreadable_runs"))
    return Pair(
        testbed_id=testbed.id,
        decision=decide(baseline, candidate, named, len(selected), [*dict.fromkeys(gaps)]),
        runs=sorted({run_id for run_id, _ in chosen.values()}, reverse=True),
        summary=_overall(baseline, candidate, kept, {id: read[id].summary for id in read}),
        comparisons=sorted(named, key=lambda found: found.rank),
        pruned=[meeting.run_id for meeting in wanted if meeting.run_id not in read],
        unread=len(met) - len(wanted),
    )


def have_met(database: Database, testbed: KnownTestbed, baseline: str, candidate: str) -> bool:
    one, other = testbed.find(baseline), testbed.find(candidate)
    with database.read() as session:
        return bool(one and other and charts.meetings(session, testbed.id, [one.id], other.id))


def differing(
    database: Database, testbed: KnownTestbed, case: str, builds: Sequence[KnownBuild]
) -> list[Comparison]:
    with database.read() as session:
        found = (results.last_differing(session, testbed.id, one.id, case) for one in builds)
        return [one for one in found if one]


def comparisons_in_run(
    session: Session, run: RunRow, baseline: str, candidate: str
) -> list[Comparison]:
    """As stored where the run has compared the two, and else from their raw samples."""
    if stored := results.comparisons(session, run.id, (baseline, candidate)):
        return stored
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    return [
        explain(
            compare(case, one, other, run.options.threshold_of(case.name), run.options.strict_same),
            one.measurement.survey,
            other.measurement.survey,
        )
        for _, case in results.cases(session, run.id)
        if (one := records.get((case.name, baseline)))
        and (other := records.get((case.name, candidate)))
    ]


def summary_in_run(session: Session, run: RunRow, baseline: str, candidate: str) -> Summary:
    for summary in run.summaries:
        if (summary.baseline, summary.candidate) == (baseline, candidate):
            return summary
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    return summarize_records(baseline, candidate, results.cases(session, run.id), records)


def gaps_of_run(session: Session, run: RunRow, baseline: str, candidate: str) -> list[Gap]:
    """Return why the run can give no all-clear for two builds, whatever its comparisons say."""
    states = {job.state for job in jobs.of_run(session, run.id)}
    if run.state in ACTIVE:
        idle: GapKind = "queued" if run.state == "queued" else "waiting"
        return [Gap("running" if "running" in states else idle)]
    unusable = unusable_builds(session, run)
    gaps = [Gap("unusable_build", name) for name in (baseline, candidate) if name in unusable]
    if run.state == "cancelled":
        gaps.append(Gap("cancelled"))
    elif not gaps and "failed" in states:
        gaps.append(Gap("failed" if run.state == "failed" else "partly_failed"))
    if run.unreadable:
        gaps.append(Gap("unreadable_file"))
    return gaps


def unusable_builds(session: Session, run: RunRow) -> set[str]:
    """Return the names of the builds that could not be resolved, or that a job could not open."""
    met = results.builds_met(session, [run.id])[run.id]
    return {name for name, _, error in met if error} | {b.name for b in run.builds if b.problem}


def _is_paired(session: Session, met: Meeting) -> bool:
    pairs = [(one.baseline, one.candidate) for one in runs.get(session, met.run_id).summaries]
    return (met.baseline, met.candidate) in pairs


@cached(LRUCache(KEPT_COMPARISONS, lambda kept: len(kept.comparisons) + 10), lock=Lock())
def _of_run(database: Database, met: Meeting) -> _Results:
    """A run that has ended changes only by being pruned."""
    with database.read() as session:
        where = session, runs.get(session, met.run_id), met.baseline, met.candidate
        found = comparisons_in_run(*where), summary_in_run(*where)
        return _Results(*found, results.revisions(session, met.run_id), gaps_of_run(*where))


def _choose(read: Mapping[int, _Results]) -> dict[str, tuple[int, Comparison]]:
    """By case, with its run. `read` has the newest run first."""
    chosen: dict[str, tuple[int, Comparison]] = {}
    for run_id, its in read.items():
        for found in (found for found in its.comparisons if found.time or found.failure):
            newer_run, newer = chosen.setdefault(found.case, (run_id, found))
            alike = read[newer_run].revisions[found.case] == its.revisions[found.case]
            if alike and found.time and mark_of(newer) == "unsure" != found.time.verdict:
                chosen[found.case] = run_id, found
    return chosen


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
    low, high = ratio_bounds(centre, math.hypot(*parts))
    return Summary(baseline, candidate, math.exp(centre), low, high, timed, len(found) - timed)


def _radius_of_mean(some: Sequence[Comparison], whole: Summary) -> float:
    """For most of a run, the run's own, widened. Else one that holds however errors go together."""
    if len(some) > max(1, whole.cases / 2):
        return _radius(whole) * whole.cases / len(some)
    return fmean(map(_radius, some))


def _radius(of: Comparison | Summary) -> float:
    return math.log(of.high / of.ratio) if of.high and of.ratio else math.inf
