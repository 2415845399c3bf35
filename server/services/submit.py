"""Queuing runs and bisections. The routes and the dashboard both call these."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy.exc import IntegrityError

from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.errors import TooManyError, UsageError
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.limits import MAX_ACTIVE_RUNS
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options
from torchtrend.model.regressions import LOSES_TIME, Regression
from torchtrend.model.testbeds import Testbed
from torchtrend.releases.resolve import latest_releases
from torchtrend.runs import bisecting, queue, reports
from torchtrend.runs.plan import Plan, plan_run
from torchtrend.server.api.schemas import BisectionRequest, BuildInfo, RunRequest
from torchtrend.server.service import Service
from torchtrend.server.services import rules
from torchtrend.store import jobs, rows, runs
from torchtrend.store.tables import RuleRow, RunRow


def submit(service: Service, request: RunRequest, idempotency_key: str | None = None) -> int:
    """Queue a run, and return its id. A key that was seen before gives that run's."""
    # Keys that were stored before there were remedies must still fit their requests.
    asked = request.model_dump_json(exclude=set() if request.remedies else {"remedies"})
    fingerprint = hashlib.sha256(asked.encode()).hexdigest()
    if earlier := _earlier(service, idempotency_key, fingerprint):
        return earlier
    _check_room(service)  # spares the planning; the check that counts is made on queuing
    options = replace(request.options(request.baseline), remedies=request.remedies)
    plan = plan_reviewed(service, request.builds, request.workloads, options, request.pool)
    plan.run.idempotency_key, plan.run.request_hash = idempotency_key, fingerprint
    try:
        return _queue(service, plan)
    except (IntegrityError, TooManyError):
        if earlier := _earlier(service, idempotency_key, fingerprint):  # it came in just now
            return earlier
        raise


def measure_again(service: Service, regression: Regression, *, remedies: bool = False) -> int:
    """As its check did, on the same testbed. Returns the run's id, or that of one under way."""
    if remedies and regression.kind not in LOSES_TIME:
        raise UsageError("Remedies can only be searched for where a case has become slower.")
    with service.database.read() as session:
        if under_way := runs.measuring_again(session, regression.id, remedies):
            return under_way
    _check_room(service)
    check = _check_of(service, regression)
    builds, cases = [regression.baseline, regression.candidate], [regression.case]
    plan = plan_reviewed(
        service, builds, cases, replace(check.options, remedies=remedies), check.pool
    )
    plan.run.testbed, plan.run.regression_id = check.testbed, regression.id
    return _queue(service, plan)


def measure_on(
    service: Service, testbed: KnownTestbed, builds: Sequence[str], cases: Sequence[str]
) -> int:
    """With no budget, so that each case gets the rounds that it needs."""
    _check_room(service)
    options = Options(testbed.device, testbed.hardware.threads, hold_heap=testbed.hold_heap)
    plan = plan_reviewed(service, builds, cases, options, None)
    plan.run.testbed = testbed.hardware
    return _queue(service, plan)


def plan_reviewed(
    service: Service,
    builds: Sequence[str],
    selectors: Sequence[str],
    options: Options,
    pool: str | None,
    workers: int | None = None,
) -> Plan:
    """A run that may open regressions, and whose cases have the thresholds that rules give them."""
    settings = service.settings
    with service.database.read() as session:
        ruled, takers = (
            rows.every(session, RuleRow),
            workers or queue.takers(session, options, pool),
        )
    catalog = list_catalog(settings.workloads)
    plan = plan_run(settings, catalog, builds, selectors, options, local=False, workers=takers)
    plan.run.pool = pool
    own = {c.name: size for job in plan.jobs for c in job if (size := rules.threshold(ruled, c))}
    plan.run.options, plan.run.unreviewed = replace(plan.run.options, thresholds=own), True
    return plan


def bisect(service: Service, request: BisectionRequest) -> int:
    """Queue the run of the two ends; the sweeper adds the others. Returns the bisection's id."""
    ends = [request.good, request.bad]
    return _bisect(
        service, ends, request.workloads, request.options(), request.pool, None, request.metric
    )


def bisect_regression(service: Service, regression: Regression) -> int:
    """Returns the bisection's id, or that of the same one under way."""
    check, ends = _check_of(service, regression), [regression.baseline, regression.candidate]
    for last in bisecting.newest(service.database, 1, case=regression.case):
        testbed = reports.overview(service.database, last.steps[0].run).testbed
        if last.state == "running" and ([last.good, last.bad], testbed, last.metric) == (
            ends,
            check.testbed,
            regression.metric,
        ):
            return last.id
    return _bisect(
        service,
        ends,
        [regression.case],
        replace(check.options, remedies=False),
        check.pool,
        check.testbed,
        regression.metric,
    )


def _bisect(
    service: Service,
    ends: Sequence[str],
    selectors: Sequence[str],
    options: Options,
    pool: str | None,
    testbed: Testbed | None,
    metric: Metric | None,
) -> int:
    _check_room(service)
    settings = service.settings
    plan = plan_run(
        settings, list_catalog(settings.workloads), ends, selectors, options, local=False
    )
    plan.run.pool, plan.run.testbed = pool, testbed
    with service.database.read() as session:
        ready = runs.versions(session)
    with _room_for_one(service):
        bisection_id = bisecting.start(service.database, settings, plan, ready, metric)
    wake(service, plan.run)
    return bisection_id


def wake(service: Service, run: RunRow) -> None:
    with service.database.read() as session:
        job_ids = [job.id for job in jobs.of_run(session, run.id)]
    for job_id in job_ids:
        if not queue.wake(service.celery, run, job_id):
            break


def builds(service: Service) -> list[BuildInfo]:
    return service.available_builds.builds()


def queue_demo(service: Service) -> tuple[int, str] | None:
    """On an empty database: a run's id, and what it will download."""
    with service.database.read() as session:
        if runs.newest(session, 1):
            return None
    releases = latest_releases(service.settings, 2)
    wheels = " and ".join(
        f"torch {one.version}"
        + (f" ({formatting.size(one.wheel_bytes)})" if one.wheel_bytes else "")
        for one in releases
    )
    plan = plan_reviewed(service, [one.version for one in releases], [], Options(), None, workers=1)
    return _queue(service, plan), (
        f"The demo downloads {wheels} with their dependencies, unless it has them already. "
        f"Each takes about 5 GB under {service.settings.envs}."
    )


def _queue(service: Service, plan: Plan) -> int:
    with _room_for_one(service), service.database.write() as session:
        runs.add(session, plan.run, plan.jobs)
    wake(service, plan.run)
    return plan.run.id


def _check_of(service: Service, regression: Regression) -> RunRow:
    with service.database.read() as session:
        return runs.get(session, regression.run)


@contextmanager
def _room_for_one(service: Service) -> Iterator[None]:
    """Requests take turns here, or several would count the same free place."""
    with service.database.alone("queue"):
        _check_room(service)
        yield


def _check_room(service: Service) -> None:
    with service.database.read() as session:
        if runs.count_active(session) >= MAX_ACTIVE_RUNS:
            raise TooManyError(
                f"The queue is full: it holds {MAX_ACTIVE_RUNS:,} runs. "
                "Cancel some of them, or try again later."
            )


def _earlier(service: Service, key: str | None, fingerprint: str) -> int | None:
    if key is None:
        return None
    with service.database.read() as session:
        run = runs.with_key(session, key)
        if run and run.request_hash != fingerprint:
            raise UsageError(
                f"This Idempotency-Key was used for another request, which started run {run.id}. "
                "Send a new key."
            )
        return run.id if run else None
