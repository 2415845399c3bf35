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

from torchtrend.catalog.programs import COMMAND_NAME
from torchtrend.diagnosis.causes import explain
from torchtrend.errors import NotFoundError, UsageError
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision, Gap, GapKind
from torchtrend.model.deltas import mark_of
from torchtrend.model.report import ACTIVE, Summary
from torchtrend.model.testbeds import Testbed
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


# A case among many runs. Every typed command has one name, so its project and words count too.
_Key = tuple[str, tuple[str | None, str] | None]


class _Results(NamedTuple):
    comparisons: list[Comparison]
    summary: Summary
    revisions: dict[str, str]  # by case
    gaps: list[Gap]
    command: tuple[str | None, str] | None  # the project and the words of one typed after `--`

    def key(self, case: str) -> _Key:
        return case, self.command if case == COMMAND_NAME else None


def newest(database: Database, testbed: KnownTestbed) -> tuple[str, str] | None:
    """Return the newest release that has met an older one, after that of its largest run."""
    with database.read() as session:
        for new in reversed(testbed.releases):
            older = [build.id for build in testbed.releases if build.precedes(new)]
            if met := charts.meetings(session, testbed.id, older, new.id):
                most = max(meeting.cases for meeting in met)
                largest = [meeting for meeting in met if meeting.cases == most]
                paired = [meeting for meeting in largest if _is_paired(session, meeting)]
                old = max((meeting.baseline_id for meeting in paired or largest), key=older.index)
                return testbed.names[old], testbed.names[new.id]
    return None


def compare_builds(
    database: Database,
    testbed: KnownTestbed,
    baseline: str,
    candidate: str,
    cases: Collection[str] | None = None,
) -> Pair:
    """Compare two builds by each case's newest comparison that has a verdict, or else by any."""
    old, new = testbed.find(baseline), testbed.find(candidate)
    baseline, candidate = testbed.name_of(baseline), testbed.name_of(candidate)
    if baseline == candidate:
        raise UsageError("Choose two different builds.")
    with database.read() as session:
        met = charts.meetings(session, testbed.id, [old.id], new.id) if old and new else []
    largest = nlargest(LARGEST_RUNS, met, key=lambda meeting: meeting.cases)
    wanted, read = sorted({*met[:NEWEST_RUNS], *largest}, reverse=True), {}
    for meeting in wanted:
        with suppress(NotFoundError):  # its samples are gone, and it had paired other builds
            read[meeting.run_id] = _of_run(database, meeting, testbed.hardware)
    chosen = _choose(read)
    kept = [
        comparison for (name, _), comparison in chosen.items() if cases is None or name in cases
    ]
    named = [
        comparison
        if comparison.pair == (baseline, candidate)
        else replace(comparison, baseline=baseline, candidate=candidate)
        for _, comparison in kept
    ]
    with database.read() as session:
        named = used_ops.with_users(session, named)
    selected = {
        of_run.key(name)
        for of_run in read.values()
        for name in of_run.revisions
        if cases is None or name in cases
    }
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
        comparisons=sorted(named, key=lambda comparison: comparison.rank),
        pruned=[meeting.run_id for meeting in wanted if meeting.run_id not in read],
        unread=len(met) - len(wanted),
    )


def have_met(database: Database, testbed: KnownTestbed, baseline: str, candidate: str) -> bool:
    old, new = testbed.find(baseline), testbed.find(candidate)
    with database.read() as session:
        return bool(old and new and charts.meetings(session, testbed.id, [old.id], new.id))


def differing(
    database: Database, testbed: KnownTestbed, case: str, builds: Sequence[KnownBuild]
) -> list[Comparison]:
    """Return, for each build that has one, the newest comparison with other results."""
    with database.read() as session:
        latest = (results.last_differing(session, testbed.id, build.id, case) for build in builds)
        return list(filter(None, latest))


def comparisons_in_run(
    session: Session, run: RunRow, baseline: str, candidate: str
) -> list[Comparison]:
    """Return the stored comparisons of two builds, or else work them out from raw samples."""
    if stored := results.comparisons(session, run.id, (baseline, candidate)):
        return stored
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    comparisons, options = [], run.options
    for _, case in results.cases(session, run.id):
        before, after = records.get((case.name, baseline)), records.get((case.name, candidate))
        if before and after:
            threshold = options.threshold_of(case.name)
            plain = compare(case, before, after, threshold, options.strict_same)
            comparisons.append(explain(plain, before.measurement.survey, after.measurement.survey))
    return comparisons


def summary_in_run(session: Session, run: RunRow, baseline: str, candidate: str) -> Summary:
    for summary in run.summaries:
        if (summary.baseline, summary.candidate) == (baseline, candidate):
            return summary
    runs.require_samples(run)
    records = results.records(session, run.id, results.Only(builds=(baseline, candidate)))
    return summarize_records(baseline, candidate, results.cases(session, run.id), records)


def gaps_of_run(session: Session, run: RunRow, baseline: str, candidate: str) -> list[Gap]:
    """Return why the run can give no all-clear for two builds, whatever its comparisons say."""
    run_jobs = jobs.of_run(session, run.id)
    states = {job.state for job in run_jobs}
    if run.state in ACTIVE:
        idle: GapKind = "queued" if run.state == "queued" else "waiting"
        return [Gap("running" if "running" in states else idle)]
    unusable = unusable_builds(session, run)
    gaps = [Gap("unusable_build", name) for name in (baseline, candidate) if name in unusable]
    if any(job.disk_full for job in run_jobs):
        gaps.append(Gap("disk_full"))
    if run.state == "cancelled":
        gaps.append(Gap("cancelled"))
    elif not gaps and "failed" in states:
        gaps.append(Gap("failed" if run.state == "failed" else "partly_failed"))
    if run.unreadable:
        gaps.append(Gap("unreadable_file"))
    return gaps


def typed_command(session: Session, run_id: int) -> Case | None:
    """Return the case of the run's command after `--`, if it has one."""
    cases = (case for _, case in results.cases(session, run_id))
    return next((case for case in cases if case.program and case.name == COMMAND_NAME), None)


def unusable_builds(session: Session, run: RunRow) -> set[str]:
    """Return the names of the builds that could not be resolved, or that a job could not open."""
    met = results.builds_met(session, [run.id])[run.id]
    return {name for name, _, error in met if error} | {b.name for b in run.builds if b.problem}


def _is_paired(session: Session, met: Meeting) -> bool:
    summaries = runs.get(session, met.run_id).summaries
    return any((s.baseline, s.candidate) == (met.baseline, met.candidate) for s in summaries)


@cached(LRUCache(KEPT_COMPARISONS, lambda kept: len(kept.comparisons) + 10), lock=Lock())
def _of_run(database: Database, met: Meeting, testbed: Testbed) -> _Results:
    """Read two builds of a run, which can be cached since the run has ended."""
    with database.read() as session:
        run = runs.get(session, met.run_id)
        where = session, run, met.baseline, met.candidate
        comparisons, revisions = comparisons_in_run(*where), results.revisions(session, run.id)
        if run.testbed and run.testbed.programs:  # only some of its cases stand on this testbed
            cases = (case for _, case in results.cases(session, run.id))
            revisions = {c.name: c.revision for c in cases if run.testbed.of_case(c) == testbed}
            comparisons = [comparison for comparison in comparisons if comparison.case in revisions]
        typed = typed_command(session, run.id) if COMMAND_NAME in revisions else None
        command = (typed.project, typed.description) if typed else None
        summary, gaps = summary_in_run(*where), gaps_of_run(*where)
        return _Results(comparisons, summary, revisions, gaps, command)


def _choose(read: Mapping[int, _Results]) -> dict[_Key, tuple[int, Comparison]]:
    """Return each case's comparison with its run. `read` has the newest run first."""
    chosen: dict[_Key, tuple[int, Comparison]] = {}
    for run_id, of_run in read.items():
        for comparison in (c for c in of_run.comparisons if c.time or c.failure):
            key = of_run.key(comparison.case)
            newer_run, newer = chosen.setdefault(key, (run_id, comparison))
            alike = read[newer_run].revisions[comparison.case] == of_run.revisions[comparison.case]
            if alike and mark_of(newer) == "unsure" != comparison.time_verdict:
                chosen[key] = run_id, comparison
    return chosen


def _overall(
    baseline: str,
    candidate: str,
    chosen: Sequence[tuple[int, Comparison]],
    summaries: Mapping[int, Summary],
) -> Summary:
    """Return the mean over several runs, whose errors are independent and add in squares."""
    by_run = defaultdict(list)
    for run_id, comparison in chosen:
        if comparison.ratio:
            by_run[run_id].append(comparison)
    timed = sum(map(len, by_run.values()))
    if not timed:
        return Summary(baseline, candidate, None, None, None, 0, len(chosen))
    centre = fmean(math.log(item.ratio or 1) for of_run in by_run.values() for item in of_run)
    parts = [
        _radius_of_mean(of_run, summaries[id]) * len(of_run) / timed
        for id, of_run in by_run.items()
    ]
    low, high = ratio_bounds(centre, math.hypot(*parts))
    return Summary(baseline, candidate, math.exp(centre), low, high, timed, len(chosen) - timed)


def _radius_of_mean(part: Sequence[Comparison], whole: Summary) -> float:
    """Return the run's own radius, widened, for most of a run, and else the worst case's."""
    if len(part) > max(1, whole.cases / 2):
        return _radius(whole) * whole.cases / len(part)
    return fmean(map(_radius, part))


def _radius(of: Comparison | Summary) -> float:
    return math.log(of.high / of.ratio) if of.high and of.ratio else math.inf
