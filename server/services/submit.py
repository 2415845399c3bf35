"""Queuing runs and bisections."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.exc import IntegrityError

from torchtrend import formatting
from torchtrend.errors import TooManyError, UsageError
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.limits import MAX_ACTIVE_RUNS
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options, Plain
from torchtrend.model.regressions import LOSES_TIME, RegressionDetail
from torchtrend.releases.resolve import latest_releases
from torchtrend.runs import bisecting, queue, reports
from torchtrend.runs.commits import log_of
from torchtrend.runs.plan import Plan, plan_run
from torchtrend.server.api.schemas import BisectionRequest, RunRequest
from torchtrend.server.service import Service
from torchtrend.server.services import rules
from torchtrend.store import jobs, rows, runs, series
from torchtrend.store.tables import RuleRow, RunRow, WatchRow

QUEUE_LOCK = "queue"  # held while adding a run, so that two requests cannot take one free place


def submit(service: Service, request: RunRequest, idempotency_key: str | None = None) -> int:
    """Queue a run and return its id. For a key that was used before, return that run's id."""
    # Stored hashes cannot be rewritten, and they leave these out unless they are changed.
    unchanged = {"remedies": not request.remedies, "results": request.results}
    unchanged["branch"] = request.branch is None
    body = request.model_dump_json(exclude={name for name in unchanged if unchanged[name]})
    request_hash = hashlib.sha256(body.encode()).hexdigest()
    if run_id := _run_with_key(service, idempotency_key, request_hash):
        return run_id
    _require_room(service)
    options = request.options(request.baseline)
    options = replace(options, remedies=request.remedies, results=request.results)
    plan = plan_reviewed_run(
        service, request.builds, request.workloads, options, request.pool, branch=request.branch
    )
    if request.branch:
        shas = (build.commit.sha for build in plan.run.builds if build.commit)
        log_of(plan.real_cases, request.branch).require_heads(shas)
    plan.run.idempotency_key, plan.run.request_hash = idempotency_key, request_hash
    try:
        return _queue(service, plan)
    except (IntegrityError, TooManyError):  # the same request may have arrived meanwhile
        if run_id := _run_with_key(service, idempotency_key, request_hash):
            return run_id
        raise


def measure_again(service: Service, regression: RegressionDetail, *, remedies: bool = False) -> int:
    """Queue a repeat of a regression's check, unless one is under way. Return the run's id."""
    if remedies and regression.kind not in LOSES_TIME:
        raise UsageError("Remedies can only be searched for where a case has become slower.")
    with service.database.read() as session:
        if run_id := runs.measuring_again(session, regression.id, remedies):
            return run_id
        check = runs.get(session, regression.run)
    builds = [regression.baseline, regression.candidate]
    options = replace(check.options, remedies=remedies)
    cases, branch = [regression.comparison.case], check.branch.name if check.branch else None
    plan = plan_reviewed_run(service, builds, cases, options, check.pool, branch=branch)
    _repeat_testbed(plan.run, check)
    plan.run.regression_id = regression.id
    return _queue(service, plan)


def measure_on(
    service: Service, testbed: KnownTestbed, builds: Sequence[str], cases: Sequence[str]
) -> int:
    """Queue a run on a testbed, with no budget, so that each case gets the rounds it needs."""
    hardware = testbed.hardware
    plain = Plain(hardware.own_threads, cards=testbed.device == "cpu" and hardware.gpu is not None)
    threads = 1 if hardware.own_threads else hardware.threads
    options = Options(testbed.device, threads, hold_heap=testbed.hold_heap, plain=plain)
    branch = testbed.branch.name if testbed.branch else None
    plan = plan_reviewed_run(service, builds, cases, options, branch=branch)
    plan.run.testbed = hardware
    return _queue(service, plan)


def plan_watched_run(service: Service, watch: WatchRow, builds: Sequence[str]) -> Plan:
    """Plan a watch's run, which sets the last of the builds against each of the others."""
    plain = Plain(watch.plain_threads, watch.plain_cards)
    options = Options(device=watch.device, threads=watch.threads, plain=plain)
    plan = plan_reviewed_run(
        service, builds, watch.workloads, options, watch.pool, branch=watch.branch
    )
    *baselines, new = (build.name for build in plan.run.builds)
    plan.run.options = replace(plan.run.options, chosen_pairs=[(old, new) for old in baselines])
    plan.run.watch_id = watch.id
    return plan


def plan_reviewed_run(
    service: Service,
    builds: Sequence[str],
    selectors: Sequence[str],
    options: Options,
    pool: str | None = None,
    workers: int | None = None,
    branch: str | None = None,
) -> Plan:
    """Plan a run that can open regressions, with the thresholds that rules give its cases."""
    settings, catalog = service.settings, service.catalog
    with service.database.read() as session:
        all_rules = rows.list_all(session, RuleRow)
        workers = workers or queue.count_able_workers(session, options, pool)
        known = series.builds(session).values()
    plan = plan_run(
        settings,
        catalog,
        builds,
        selectors,
        options,
        local=False,
        workers=workers,
        branch=branch,
        known=known,
    )
    thresholds = {
        case.name: threshold
        for job in plan.jobs
        for case in job
        if (threshold := rules.threshold(all_rules, case))
    }
    plan.run.options = replace(plan.run.options, thresholds=thresholds)
    plan.run.pool, plan.run.unreviewed = pool, True
    return plan


def bisect(service: Service, request: BisectionRequest) -> int:
    """Start a bisection and return its id. The sweeper queues all its runs but the first."""
    ends = [request.good, request.bad]
    plan = _plan_bisection(service, ends, request.workloads, request.options())
    plan.run.pool = request.pool
    return _start_bisection(service, plan, request.metric)


def bisect_regression(service: Service, regression: RegressionDetail) -> int:
    """Start a bisection of a regression, unless the same one is under way. Return its id."""
    if regression.branch:
        raise UsageError("Commits are bisected before their regression opens.")
    with service.database.read() as session:
        check = runs.get(session, regression.run)
    ends = [regression.baseline, regression.candidate]
    is_of_results = regression.kind == "differs"
    metric = None if is_of_results else regression.metric
    for last in bisecting.newest(service.database, 1, case=regression.comparison.case):
        testbed = reports.overview(service.database, last.steps[0].run).testbed
        is_same = [last.good, last.bad] == ends and last.metric == metric
        if last.state == "running" and is_same and testbed == check.testbed:
            return last.id
    options = replace(check.options, remedies=False)
    plan = _plan_bisection(service, ends, [regression.comparison.case], options)
    _repeat_testbed(plan.run, check)
    return _start_bisection(service, plan, metric)


def wake_workers(service: Service, run: RunRow) -> None:
    """Send a message for each job of a run. The sweeper resends what the broker did not take."""
    with service.database.read() as session:
        job_ids = [job.id for job in jobs.of_run(session, run.id)]
    for job_id in job_ids:
        if not queue.wake(service.celery, run, job_id):
            break


def queue_demo(service: Service) -> tuple[int, str] | None:
    """Queue the demo if there are no runs yet. Return its id and a note on what it downloads."""
    with service.database.read() as session:
        if runs.newest(session, 1):
            return None
    releases = latest_releases(service.settings, 2)
    wheels = " and ".join(
        f"torch {release.version}"
        + (f" ({formatting.size(release.wheel_bytes)})" if release.wheel_bytes else "")
        for release in releases
    )
    versions = [release.version for release in releases]
    return _queue(service, plan_reviewed_run(service, versions, [], Options(), workers=1)), (
        f"The demo downloads {wheels} with their dependencies, unless it has them already. "
        f"Each takes about 5 GB under {service.settings.envs}."
    )


def _queue(service: Service, plan: Plan) -> int:
    with service.database.alone(QUEUE_LOCK):
        _require_room(service)
        with service.database.write() as session:
            runs.add(session, plan.run, plan.jobs)
    wake_workers(service, plan.run)
    return plan.run.id


def _repeat_testbed(run: RunRow, earlier: RunRow) -> None:
    """Bind a run to the pool and the testbed of an earlier one, which may have had other cases."""
    run.pool, run.testbed = earlier.pool, earlier.testbed
    run.options = replace(run.options, plain=earlier.options.plain)


def _plan_bisection(
    service: Service, ends: Sequence[str], selectors: Sequence[str], options: Options
) -> Plan:
    _require_room(service)
    return plan_run(service.settings, service.catalog, ends, selectors, options, local=False)


def _start_bisection(service: Service, plan: Plan, metric: Metric | None) -> int:
    with service.database.read() as session:
        versions = runs.versions(session)
    with service.database.alone(QUEUE_LOCK):
        _require_room(service)
        bisection_id = bisecting.start(service.database, service.settings, plan, versions, metric)
    wake_workers(service, plan.run)
    return bisection_id


def _require_room(service: Service) -> None:
    """Refuse if the queue is full. A call outside QUEUE_LOCK only saves the work of planning."""
    with service.database.read() as session:
        if runs.count_active(session) >= MAX_ACTIVE_RUNS:
            raise TooManyError(
                f"The queue is full: it holds {MAX_ACTIVE_RUNS:,} runs. "
                "Cancel some of them, or try again later."
            )


def _run_with_key(service: Service, key: str | None, request_hash: str) -> int | None:
    if key is None:
        return None
    with service.database.read() as session:
        run = runs.with_key(session, key)
        if run and run.request_hash != request_hash:
            raise UsageError(
                f"This Idempotency-Key was used for another request, which started run {run.id}. "
                "Send a new key."
            )
        return run.id if run else None
