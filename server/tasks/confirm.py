"""From a run that has ended to regressions and mail, by way of the checks that it calls for.

A review is worked out afresh each time that its checks have ended, and writes nothing but further
checks until it lacks none. Then it writes the regressions and their mail in one transaction.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.history import ingest
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import metric_of
from torchtrend.model.mail import MailItem
from torchtrend.model.regressions import Check, Development, TrackedRegression
from torchtrend.model.report import ACTIVE
from torchtrend.releases.resolve import with_unique_names
from torchtrend.runs import decision
from torchtrend.runs.plan import split_into_jobs
from torchtrend.server.mail import enqueue
from torchtrend.server.mail.compose import Digest
from torchtrend.server.service import Service
from torchtrend.server.services import rules, triage, triage_changes
from torchtrend.server.services.submit import wake
from torchtrend.server.tasks import unconfirmed
from torchtrend.store import jobs, regressions, results, rows, runs, series
from torchtrend.store.tables import EventRow, RuleRow, RunRow
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.observations import Observation, observe
from torchtrend.tracking.regression_rules import (
    MAX_CHECKS,
    Past,
    Review,
    Suspicion,
    Unmeasured,
)
from torchtrend.tracking.remeasuring import carry_over, measured_again

Pair = tuple[int, int]
Checks = dict[str, dict[Pair, list[Check | None]]]  # by case name


@dataclass
class _Outcome:
    wanted: dict[Pair, list[Case]] = field(default_factory=lambda: defaultdict(list))
    changed: list[tuple[Case, TrackedRegression]] = field(default_factory=list)
    events: list[tuple[Case, Development]] = field(default_factory=list)
    suspicions: list[tuple[Case, Suspicion]] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)


def review(service: Service, run_id: int) -> None:
    database, added = service.database, []
    with database.alone(triage_changes.LOCK):
        with database.write() as session:
            run, earlier = runs.get(session, run_id), runs.checks(session, run_id)
            if not run.unreviewed or any(one.state in ACTIVE for one in [run, *earlier]):
                return
            placed = ingest.place(session, run) if run.state != "cancelled" else None
            checks = _checks(session, run)
            # Whoever cancels a check does not want it queued again.
            most = 1 if any(one.state == "cancelled" for one in earlier) else MAX_CHECKS
        with database.read() as session:
            outcome = _work_out(session, run, placed, checks, most) if placed else _Outcome()
        with database.write() as session:
            known = series.builds(session)
            for pair, cases in outcome.wanted.items():
                added.append(_check_run(run, [known[id] for id in pair], cases, outcome))
                runs.add(session, added[-1], split_into_jobs(cases))
            unsettled = []
            if placed:
                suspicions = outcome.suspicions
                unsettled = unconfirmed.record(session, run, placed, suspicions, final=not added)
            if not added:
                news = _record(session, run, placed, outcome) if placed else []
                if run.regression_id and not outcome.events:
                    text = f"It was to be measured again, but run {run.id} gave no answer."
                    told = {"what": "measured", "text": text, "run_id": run.id}
                    session.add(EventRow(regression_id=run.regression_id, **told))
                digest = Digest(run, decision.of_run(session, run), _troubles(session, run))
                enqueue.post_digest(session, service.settings, digest, news, unsettled)
                runs.get(session, run_id, lock=True).unreviewed = False
    for check in added:
        wake(service, check)


def _checks(session: Session, run: RunRow) -> Checks:
    """One that met other builds than it was meant to, such as a rebuilt one, proves nothing."""
    checks: Checks = defaultdict(lambda: defaultdict(list))
    for check in sorted(runs.checks(session, run.id), key=lambda check: check.id):
        older, newer = check.checked or (0, 0)
        placed = ingest.place(session, check)
        sound = placed and [build.id for build in placed.builds.values()] == check.checked
        for _, case in results.cases(session, check.id):
            checks[case.name][older, newer].append(None)
        for found in results.comparisons(session, check.id) if sound else ():
            checks[found.case][older, newer][-1] = Check(check.id, found)
    return checks


def _work_out(
    session: Session, run: RunRow, placed: ingest.Placed, checks: Checks, max_checks: int
) -> _Outcome:
    outcome, ruled, known = _Outcome(), rows.every(session, RuleRow), series.builds(session)
    for case in placed.cases.values():
        own = rules.threshold(ruled, case)
        outcome.thresholds[case.name] = own or run.options.threshold_of(case.name)
    observations: dict[str, list[Observation]] = defaultdict(list)
    for found in results.comparisons(session, run.id):
        pair = placed.builds[found.baseline], placed.builds[found.candidate]
        muted = rules.muted(ruled, placed.cases[found.case])
        if seen := observe(found, *pair, outcome.thresholds[found.case], muted):
            observations[found.case].append(rules.counted(ruled, placed.cases[found.case], seen))
    tracked = regressions.tracked(session, placed.testbed_id, known)
    for name, seen_here in observations.items():
        case, its, threshold = placed.cases[name], tracked[name], outcome.thresholds[name]
        before, events = [replace(regression) for regression in its], list[Development]()
        past = cache(partial(_past, session, placed.series[name], known))
        muted = rules.muted(ruled, case)
        reviewed = Review([], seen_here, threshold, checks[name], past, max_checks, muted)
        heard = [one for one in its if run.regression_id or metric_of(one.kind) not in muted]
        try:
            events += carry_over(heard, case.revision, seen_here, checks[name], threshold)
            reviewed.tracked = [one for one in its if one.revision == case.revision]
            for asked in (one for one in reviewed.tracked if one.id == run.regression_id):
                events.append(measured_again(asked, _as_check(session, run), threshold))
            events += reviewed.run()
        except Unmeasured as lacking:
            older, newer = lacking.pair
            outcome.wanted[older.id, newer.id].append(replace(case, screen=None))
        else:
            new = [one for one in reviewed.tracked if one.id is None]
            outcome.changed += [(case, one) for one in its + new if one not in before]
            outcome.events += [(case, event) for event in events]
        outcome.suspicions += [(case, suspicion) for suspicion in reviewed.suspicions]
    return outcome


def _as_check(session: Session, run: RunRow) -> Check:
    """Of a run that measures one regression again."""
    return Check(run.id, results.comparisons(session, run.id)[0])


def _past(session: Session, series_id: int, known: Mapping[int, KnownBuild]) -> Past:
    readings = series.readings(session, [series_id])[series_id]
    measured = [build for build in known.values() if build.id in readings]
    chain = Chain([build.id for build in measured], series.links(session, [series_id])[series_id])
    working = [b for b in measured if readings[b.id].reading.seconds and not b.local_only]
    return Past(chain, working)


def _check_run(
    run: RunRow, builds: list[KnownBuild], cases: list[Case], outcome: _Outcome
) -> RunRow:
    """On the run's testbed, and with no budget: a check is small, and must be decided."""
    thresholds = {case.name: outcome.thresholds[case.name] for case in cases}
    plain = replace(run.options, baseline=None, chosen_pairs=None, budget_seconds=None)
    return RunRow(
        local=False,
        builds=with_unique_names([build.request for build in builds], [None, None]),
        selectors=[case.name for case in cases],
        options=replace(plain, thresholds=thresholds, strict_same=True),
        confirms_id=run.id,
        checked=[build.id for build in builds],
        pool=run.pool,
        testbed=run.testbed,
    )


def _record(
    session: Session, run: RunRow, placed: ingest.Placed, outcome: _Outcome
) -> list[tuple[Case, MailItem]]:
    """Returns the news: of each regression, the first."""
    for case, regression in outcome.changed:
        regressions.save(session, regression, placed.series[case.name], case)
    known, news = series.builds(session), {}
    for case, event in outcome.events:
        id, what, text = event.regression.id or 0, event.what, formatting.development(event)
        session.add(EventRow(regression_id=id, what=what, text=text, run_id=run.id))
        if event.news and id not in news:
            document = triage.document(regressions.get(session, id), known)
            remark = text if event.news in ("worsened", "reopened") else None
            news[id] = case, MailItem(event.news, document, remark=remark)
    return list(news.values())


def _troubles(session: Session, run: RunRow) -> list[str]:
    """Whoever starts a run by hand sees it fail. Nobody is looking at a watch's."""
    if run.watch_id is None or run.state == "cancelled":
        return []
    if run.error:
        return [run.error]
    troubles = [job.error for job in jobs.of_run(session, run.id) if job.error]
    met = results.environments(session, run.id)
    troubles += [f"{row.build} was left out: {row.error}" for row in met if row.error]
    for check in runs.checks(session, run.id):
        if errors := [job.error for job in jobs.of_run(session, check.id) if job.error]:
            cases = formatting.count(len(check.selectors), "case")
            troubles.append(f"{cases} could not be measured again in run {check.id}: {errors[0]}")
    return list(dict.fromkeys(troubles))
