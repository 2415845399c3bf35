"""Watches of a branch, which measure each new head against the last commit that was measured."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.catalog import select
from torchtrend.model.cases import Case
from torchtrend.model.commits import Commit
from torchtrend.model.options import device_type
from torchtrend.model.report import ACTIVE
from torchtrend.projects.branches import BranchLog
from torchtrend.runs import commits
from torchtrend.runs.plan import Plan
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.server.services.submit import plan_watched_run
from torchtrend.store import regressions, results, runs, series, watches
from torchtrend.store.columns import now
from torchtrend.store.tables import RunRow, WatchRow

RECENT_RUNS = 50  # of the watch, in which the last commit that ran is looked for


def queue_new_head(service: Service, watch: WatchRow, branch: str) -> list[RunRow]:
    """Return the runs that a poll has added. Commits that come during a run wait for its end."""
    cases = select(service.catalog, watch.workloads, device_type(watch.device))
    log = commits.log_of(cases, branch)
    with service.database.read() as session:
        recent = runs.of_watch(session, watch.id, RECENT_RUNS)
        is_busy = any(run.state in ACTIVE for run in recent)
        is_due = watch.head not in (None, log.head) and not (is_busy or watch.paused)
        baselines = _baselines(session, log, watch, recent, cases) if is_due else []
    head, plans = log.head if is_due else watch.head, list[Plan]()
    if watch.head is None:
        heads = log.last(watch.backfill + 1)
        head = heads[0] if watch.paused else log.head
        pairs = () if watch.paused else pairwise(heads)
        plans = [_plan(service, watch, pair) for pair in pairs]
    elif baselines:
        plans = [_plan(service, watch, [*baselines, log.head])]
    with service.database.alone(regressions.LOCK), service.database.write() as session:
        stored = watches.get(session, watch.id, lock=True)
        stored.polled_at, stored.error, stored.failing_since = now(), None, None
        stored.failure_told = False
        if stored.head != watch.head:  # another server was quicker
            return []
        if is_due:
            _note_rewriting(session, service, stored, log, baselines)
        stored.head = head
        for plan in plans:
            runs.add(session, plan.run, plan.jobs)
    return [plan.run for plan in plans]


def _plan(service: Service, watch: WatchRow, shas: Sequence[str]) -> Plan:
    plan = plan_watched_run(service, watch, shas)
    # Other results open a regression only under another torch.
    has_other_torch = len({build.version for build in plan.run.builds}) > 1
    plan.run.options = replace(plan.run.options, results=has_other_torch)
    return plan


def _baselines(
    session: Session,
    log: BranchLog,
    watch: WatchRow,
    recent: Sequence[RunRow],
    cases: Sequence[Case],
) -> list[str]:
    """Return the last commit on the branch in which each program was measured, oldest first.

    For one that never was, it is the oldest that a run was to measure, or else the last head.
    A commit that cannot be installed gives way to the next one that could.
    """
    measured: dict[str, list[Commit]] = defaultdict(list)
    failed: dict[str, set[str]] = defaultdict(set)
    planned: list[Commit] = []
    for run in recent:
        by_name = {b.name: b.commit for b in run.builds if b.commit and b.commit.sha in log.shas}
        planned += by_name.values()
        for comparison in results.comparisons(session, run.id):
            failure = comparison.failure
            ran = comparison.pair if comparison.time else [failure.works_in] if failure else []
            measured[comparison.workload] += [by_name[name] for name in ran if name in by_name]
            failed[comparison.workload] |= set(failure.builds if failure else ())
    chosen, (installed, uninstallable) = set(), _installations(session, recent)
    for name in {case.workload for case in cases}:
        untried = [commit for commit in planned if commit.short not in failed[name]]
        oldest = min(untried, key=_depth, default=None)
        commit = max(measured[name], key=_depth, default=oldest)
        if commit and commit.short in uninstallable:
            usable = (other for other in untried if other.short in installed - uninstallable)
            commit = min((c for c in usable if c.depth > commit.depth), key=_depth, default=None)
        if commit:
            chosen.add(commit)
        elif sha := log.fork_point(watch.head or log.head, log.head):
            chosen.add(log.commit(sha))
    return [commit.sha for commit in sorted(chosen, key=_depth) if commit.sha != log.head]


def _installations(session: Session, recent: Sequence[RunRow]) -> tuple[set[str], set[str]]:
    """Return the builds that were installed, and those that failed where another did not."""
    installed, uninstallable = set[str](), set[str]()
    for met in results.builds_met(session, [run.id for run in recent]).values():
        if usable := {build for build, _, error in met if not error}:  # else the index may be down
            installed |= usable
            uninstallable |= {build for build, _, _ in met} - usable
    return installed, uninstallable


def _depth(commit: Commit) -> int:
    return commit.depth


def _note_rewriting(
    session: Session, service: Service, watch: WatchRow, log: BranchLog, baselines: Sequence[str]
) -> None:
    """Take the commits that the branch has lost off its trends, and close their regressions."""
    dropped = series.mark_dropped(session, log.branch, log.shas)
    closed = regressions.close_dropped(session, dropped, "The branch was rewritten")
    watch.notice = None
    if watch.head and watch.head not in log.shas:
        watch.notice = formatting.rewritten(log.branch, watch.head, log.head, baselines, closed)
        content = compose.rewritten_branch(log.branch, watch.notice)
        enqueue.post_to_all(session, service.settings, device_type(watch.device), content)
