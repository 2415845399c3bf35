"""Reviewing a run that has ended: queuing checks, then storing regressions and their mail.

A review starts afresh each time that its checks have ended. While it needs more checks, it only
queues them. Once it needs none, it writes the regressions and their mail in one transaction.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.history.placing import Placed, PlacedCase, place
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import metric_of
from torchtrend.model.links import Edge
from torchtrend.model.mail import MailItem
from torchtrend.model.regressions import Check, Development, TrackedRegression
from torchtrend.model.report import ACTIVE
from torchtrend.releases.resolve import with_unique_names
from torchtrend.runs.plan import split_into_jobs
from torchtrend.server.service import Service
from torchtrend.server.services import rules, triage
from torchtrend.server.services.stored_commits import StoredCommits
from torchtrend.server.services.submit import wake_workers
from torchtrend.server.tasks import digests, unconfirmed
from torchtrend.store import links, regressions, results, rows, runs, series
from torchtrend.store.tables import EventRow, RuleRow, RunRow
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.observations import Observation, observe
from torchtrend.tracking.regression_rules import MAX_CHECKS, Past, Review, Suspicion, Unmeasured
from torchtrend.tracking.remeasuring import carry_over, disputed, measured_again

BuildIds = tuple[int, int]  # the older build first
ChecksByCase = dict[str, dict[BuildIds, list[Check | None]]]  # None stands for a failed check


@dataclass
class _Outcome:
    """What a review has decided, before any of it is stored."""

    to_check: dict[BuildIds, list[Case]] = field(default_factory=lambda: defaultdict(list))
    changed: list[tuple[PlacedCase, TrackedRegression]] = field(default_factory=list)
    developments: list[tuple[PlacedCase, Development]] = field(default_factory=list)
    suspicions: list[tuple[PlacedCase, Suspicion]] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)


def review(service: Service, run_id: int) -> None:
    database, new_checks = service.database, []
    with database.alone(regressions.LOCK):
        with database.write() as session:
            run, check_runs = runs.get(session, run_id), runs.checks(session, run_id)
            if not run.unreviewed or any(row.state in ACTIVE for row in [run, *check_runs]):
                return
            placed = place(session, run) if run.state != "cancelled" else None
            checks = _read_checks(session, check_runs)
            # A user who cancels a check does not want it queued again.
            max_checks = 1 if any(row.state == "cancelled" for row in check_runs) else MAX_CHECKS
        with database.read() as session:
            outcome = _Outcome()
            if placed:
                commits = StoredCommits(service, run) if run.branch and max_checks > 1 else None
                outcome = _decide(session, run, placed, checks, max_checks, commits)
        with database.write() as session:
            builds, news, suspects = series.builds(session), [], []
            # In this order, a worker with little disk installs each old build once.
            for ids, cases in sorted(outcome.to_check.items()):
                new_checks.append(_check_run(run, [builds[id] for id in ids], cases, outcome))
                runs.add(session, new_checks[-1], split_into_jobs(cases))
            if placed:
                suspects = unconfirmed.update(session, run, placed, outcome.suspicions)
                news = [] if new_checks else _store(session, run, outcome)
            if not new_checks:
                if run.regression_id and not outcome.developments:
                    text = f"It was to be measured again, but run {run.id} gave no answer."
                    _add_event(session, run.id, run.regression_id, "measured", text)
                # First, so that the mail gives what the checks came to, and not their state.
                runs.get(session, run_id, lock=True).unreviewed = False
                digests.post(session, service.settings, run, news, suspects)
    for check in new_checks:
        wake_workers(service, check)


def _read_checks(session: Session, check_runs: Sequence[RunRow]) -> ChecksByCase:
    """Return the results of checks. One that got other builds than it asked for has failed."""
    checks: ChecksByCase = defaultdict(lambda: defaultdict(list))
    for run in sorted(check_runs, key=lambda run: run.id):
        older, newer = run.checked or (0, 0)
        for _, case in results.cases(session, run.id):
            checks[case.name][older, newer].append(None)
        placed = place(session, run)
        if placed and [build.id for build in placed.builds.values()] == run.checked:
            for comparison in results.comparisons(session, run.id):
                checks[comparison.case][older, newer][-1] = Check(run.id, comparison)
    return checks


def _decide(
    session: Session,
    run: RunRow,
    placed: Placed,
    checks: ChecksByCase,
    max_checks: int,
    commits: StoredCommits | None,
) -> _Outcome:
    """Apply the rules for regressions to each case of a run, and write nothing."""
    outcome, all_rules, builds = _Outcome(), rows.list_all(session, RuleRow), series.builds(session)
    tracked_on = {id: regressions.tracked(session, id, builds) for id in placed.by_testbed()}
    comparisons_by_case = defaultdict(list)
    for comparison in results.comparisons(session, run.id):
        comparisons_by_case[comparison.case].append(comparison)
    for name, comparisons in comparisons_by_case.items():
        placed_case = placed.cases[name]
        case = placed_case.in_history  # whose name is the one that people write rules for
        tracked = [
            r for r in tracked_on[placed_case.testbed_id][case.name] if not r.candidate.dropped
        ]
        muted = rules.muted_metrics(all_rules, case)
        threshold = rules.threshold(all_rules, case) or run.options.threshold_of(name)
        outcome.thresholds[name] = threshold
        observations: list[Observation] = []
        for comparison in comparisons:
            baseline, candidate = (placed.builds[build] for build in comparison.pair)
            if observation := observe(comparison, baseline, candidate, threshold, muted):
                observations.append(rules.drop_small_harms(all_rules, case, observation))
        if not observations:
            continue
        before = [replace(regression) for regression in tracked]
        past = cache(partial(_read_past, session, placed_case, builds))
        case_review = Review([], observations, threshold, checks[name], past, max_checks, muted)
        case_review.commits = commits
        case_review.is_silenced = partial(rules.silences, all_rules, case)
        # A regression that a user asks to have measured again is followed even if it is muted.
        followed = [r for r in tracked if run.regression_id or metric_of(r.kind) not in muted]
        try:
            developments = list(
                carry_over(followed, case.revision, observations, checks[name], threshold)
            )
            case_review.tracked = [r for r in tracked if r.revision == case.revision]
            for regression in case_review.tracked:
                if regression.id == run.regression_id:
                    check = Check(run.id, comparisons[0])
                    developments.append(measured_again(regression, check, threshold))
            others = [
                r for r in followed if r.revision == case.revision and r.id != run.regression_id
            ]
            developments += disputed(others, observations, checks[name], threshold)
            developments += case_review.run()
        except Unmeasured as unmeasured:
            older, newer = unmeasured.pair
            outcome.to_check[older.id, newer.id].append(replace(placed_case.case, screen=None))
        else:
            opened = [regression for regression in case_review.tracked if regression.id is None]
            outcome.changed += [(placed_case, r) for r in tracked + opened if r not in before]
            outcome.developments += [(placed_case, development) for development in developments]
        outcome.suspicions += [(placed_case, suspicion) for suspicion in case_review.suspicions]
    return outcome


def _read_past(session: Session, of: PlacedCase, builds: Mapping[int, KnownBuild]) -> Past:
    readings, name = series.readings(session, [of.series_id])[of.series_id], of.in_history.name
    measured = [build for build in builds.values() if build.id in readings and not build.dropped]
    if of.case.program:  # whose leading metric may not be its time
        edges = [
            Edge.of_change((link.baseline_id, link.candidate_id), link.comparison.time)
            for link in links.find(session, of.testbed_id, [name], readings)
            if link.comparison.time and link.revision == of.case.revision
        ]
    else:
        edges = links.speeds(session, of.testbed_id, [name], readings, of.series_id)[name]
    chain = Chain([build.id for build in measured], (e for e in edges if e.radius < math.inf))
    working = [build for build in measured if readings[build.id].reading.seconds]
    return Past(chain, [build for build in working if not build.local_only])


def _check_run(
    run: RunRow, builds: list[KnownBuild], cases: list[Case], outcome: _Outcome
) -> RunRow:
    """Return a check of two builds on the run's testbed. It has no budget, since it must decide."""
    thresholds = {case.name: outcome.thresholds[case.name] for case in cases}
    options = replace(run.options, baseline=None, chosen_pairs=None, budget_seconds=None)
    return RunRow(
        local=False,
        builds=with_unique_names([build.request for build in builds], [None, None]),
        selectors=[case.name for case in cases],
        options=replace(options, thresholds=thresholds, strict_same=True, unsure_share=0.0),
        confirms_id=run.id,
        checked=[build.id for build in builds],
        pool=run.pool,
        testbed=run.testbed,
    )


def _store(session: Session, run: RunRow, outcome: _Outcome) -> list[tuple[PlacedCase, MailItem]]:
    """Store regressions and their events. Return the first news of each regression."""
    for case, tracked in outcome.changed:
        regressions.save(session, tracked, case.series_id, case.in_history)
    news = {}
    for case, development in outcome.developments:
        id, snapshot = development.regression.id or 0, development.snapshot
        regression = triage.detail_in(session, id)
        is_current = snapshot.evidence is development.regression.evidence
        if is_current and not development.quoted_run:  # as every view will give it
            snapshot = replace(snapshot, evidence=Check(regression.run, regression.comparison))
        text = formatting.development(replace(development, snapshot=snapshot))
        _add_event(session, development.quoted_run or run.id, id, development.what, text)
        if development.news and id not in news:
            (item,) = triage.from_rows(session, [regressions.get(session, id)])
            remark = text if development.news in ("worsened", "reopened") else None
            news[id] = case, MailItem(development.news, item, remark=remark)
    return list(news.values())


def _add_event(session: Session, run_id: int, regression_id: int, what: str, text: str) -> None:
    session.add(EventRow(regression_id=regression_id, what=what, text=text, run_id=run_id))
