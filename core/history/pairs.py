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

from torchtrend.errors import NotFoundError, UsageError
from torchtrend.history import case_names
from torchtrend.history.in_run import comparisons_in_run, gaps_of_run, summary_in_run
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision, Gap
from torchtrend.model.report import Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.stats.decision import decide
from torchtrend.stats.estimates import ratio_bounds
from torchtrend.store import charts, links, results, runs, series, used_ops
from torchtrend.store.charts import Meeting
from torchtrend.store.database import Database
from torchtrend.tracking.linking import supersedes

NEWEST_RUNS, LARGEST_RUNS = 30, 10  # these are read beside the runs that links are from
KEPT_CHANGES = 25_000  # about 30 MB, and enough for one pair of `ops-wide`


@dataclass(frozen=True)
class Pair:
    """Two builds, as all the runs that had both show them."""

    testbed_id: int
    testbed: Testbed
    decision: Decision
    runs: list[int]  # that measured both; none where they were never measured together
    summary: Summary
    comparisons: list[Comparison]  # the worst first
    pruned: list[int]  # runs that had both, but paired others and have lost their samples
    outdated: list[str]  # cases that have been edited since their comparison
    unread: int  # how many more had both, beyond the newest and the largest


class _Results(NamedTuple):
    """Two builds of a run. Cases have the history's names."""

    comparisons: list[Comparison]
    summary: Summary
    revisions: dict[str, str]  # by case
    gaps: list[Gap]


def newest(database: Database, testbed: KnownTestbed) -> tuple[str, str] | None:
    """Return the newest release that has met an older one, after the one that tells most of it.

    That is the one with most of the team's own cases, then with most cases, then the nearest.
    """
    with database.read() as session:
        for new in reversed(testbed.releases):
            older = [build.id for build in testbed.releases if build.precedes(new)]
            counts = [
                row for row in links.baselines(session, testbed.id, new.id) if row[0] in older
            ]
            if counts:
                old, *_ = max(counts, key=lambda row: (*row[1:], older.index(row[0])))
                return testbed.names[old], testbed.names[new.id]
    return None


def compare_builds(
    database: Database,
    testbed: KnownTestbed,
    baseline: str,
    candidate: str,
    cases: Collection[str] | None = None,
) -> Pair:
    """Compare two builds by each case's link. Those without one are compared from runs' samples."""
    old, new = testbed.find(baseline), testbed.find(candidate)
    baseline, candidate = testbed.name_of(baseline), testbed.name_of(candidate)
    if baseline == candidate:
        raise UsageError("Choose two different builds.")
    met, linked = list[Meeting](), dict[str, int]()
    if old and new:
        with database.read() as session:
            met = charts.meetings(session, testbed.id, old.id, new.id)
            linked = links.runs_by_case(session, testbed.id, (old.id, new.id))
    largest = nlargest(LARGEST_RUNS, met, key=lambda meeting: meeting.cases)
    with_links = set(linked.values())
    wanted = {*met[:NEWEST_RUNS], *largest, *(m for m in met if m.run_id in with_links)}
    read = {}
    for meeting in wanted:
        with suppress(NotFoundError):  # its samples are gone, and it had paired other builds
            read[meeting.run_id] = _of_run(database, meeting, testbed.hardware)
    chosen = _choose(read, linked)
    kept = [of_run for name, of_run in chosen.items() if cases is None or name in cases]
    with database.read() as session:
        named = used_ops.with_users(session, (c.renamed(baseline, candidate) for _, c in kept))
        last = series.last_revisions(session, testbed.id)
    revisions = {c.case: read[run_id].revisions[c.case] for run_id, c in kept}
    selected = {name for of_run in read.values() for name in of_run.revisions}
    used = sorted({run_id for run_id, _ in kept})
    gaps = [replace(gap, among_runs=len(used) > 1) for id in used for gap in read[id].gaps]
    if len(read) < len(wanted):
        gaps.append(Gap("unreadable_runs"))
    count = len(selected if cases is None else selected.intersection(cases))
    return Pair(
        testbed_id=testbed.id,
        testbed=testbed.hardware,
        decision=decide(baseline, candidate, named, count, [*dict.fromkeys(gaps)]),
        runs=sorted({run_id for run_id, _ in (kept or chosen.values())}, reverse=True),
        summary=_overall(baseline, candidate, kept, {id: read[id].summary for id in read}),
        comparisons=sorted(named, key=lambda comparison: comparison.rank),
        pruned=sorted((m.run_id for m in wanted if m.run_id not in read), reverse=True),
        outdated=sorted(name for name, own in revisions.items() if last.get(name, own) != own),
        unread=len(met) - len(wanted),
    )


def have_met(database: Database, testbed: KnownTestbed, baseline: str, candidate: str) -> bool:
    old, new = testbed.find(baseline), testbed.find(candidate)
    with database.read() as session:
        return bool(old and new and charts.meetings(session, testbed.id, old.id, new.id))


def _count_changes(of_run: _Results) -> int:
    return 10 + sum(len(comparison.changes) or 1 for comparison in of_run.comparisons)


@cached(LRUCache(KEPT_CHANGES, _count_changes), lock=Lock())
def _of_run(database: Database, met: Meeting, testbed: Testbed) -> _Results:
    """Read two builds of a run, which can be cached since the run has ended."""
    with database.read() as session:
        run = runs.get(session, met.run_id)
        where = session, run, met.baseline, met.candidate
        cases = [case for _, case in results.cases(session, run.id)]
        here = [case for case in cases if run.testbed and run.testbed.of_case(case) == testbed]
        renamed = case_names.in_history(session, here, local=run.local)
        revisions = {case.name: case.revision for case in renamed.values()}
        comparisons = [
            c.renamed(*c.pair, renamed[c.case].name)
            for c in comparisons_in_run(*where)
            if c.case in renamed and (c.time or c.failure)
        ]
        summary = Summary(met.baseline, met.candidate, None, None, None, 0, 0)
        with suppress(NotFoundError):  # only a mean's interval is then wider
            summary = summary_in_run(*where)
        return _Results(comparisons, summary, revisions, gaps_of_run(*where))


def _choose(
    read: Mapping[int, _Results], linked: Mapping[str, int]
) -> dict[str, tuple[int, Comparison]]:
    """Return each case's comparison with its run. `linked` has the runs of those with a link."""
    chosen: dict[str, tuple[int, Comparison]] = {}
    for run_id, of_run in sorted(read.items()):
        for comparison in of_run.comparisons:
            name, stands = comparison.case, True
            if name in linked:
                stands = linked[name] == run_id
            elif name in chosen:
                earlier_run, earlier = chosen[name]
                is_edited = read[earlier_run].revisions[name] != of_run.revisions[name]
                stands = is_edited or supersedes(comparison, earlier)
            if stands:
                chosen[name] = run_id, comparison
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
    if whole.cases and len(part) > max(1, whole.cases / 2):
        return _radius(whole) * whole.cases / len(part)
    return fmean(map(_radius, part))


def _radius(of: Comparison | Summary) -> float:
    return math.log(of.high / of.ratio) if of.high and of.ratio else math.inf
