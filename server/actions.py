"""What the service does when it is asked to. The routes and the dashboard both call these."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from celery import Celery
from sqlalchemy.exc import IntegrityError

from torchtrend import wording
from torchtrend.errors import UsageError
from torchtrend.runs import bisecting, queue
from torchtrend.runs.catalog import list_catalog
from torchtrend.runs.planning import plan_run
from torchtrend.runs.resolve import latest_releases
from torchtrend.server.schemas import BisectionRequest, RunRequest
from torchtrend.settings import Settings
from torchtrend.store import jobs, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import RunRow


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database

    @cached_property
    def celery(self) -> Celery:
        return queue.celery_app(self.settings)


def submit(service: Service, request: RunRequest, idempotency_key: str | None = None) -> int:
    """Queue a run, and return its id. A key that was seen before gives that run's."""
    fingerprint = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
    if earlier := _earlier(service, idempotency_key, fingerprint):
        return earlier
    options = request.options(request.baseline)
    catalog = list_catalog(service.settings.workloads)
    plan = plan_run(
        service.settings, catalog, request.builds, request.workloads, options, local=False
    )
    run = plan.run
    run.pool, run.idempotency_key, run.request_hash = request.pool, idempotency_key, fingerprint
    try:
        with service.database.write() as session:
            runs.add(session, run, plan.jobs)
    except IntegrityError:
        if earlier := _earlier(service, idempotency_key, fingerprint):  # it came in just now
            return earlier
        raise
    wake(service, run)
    return run.id


def bisect(service: Service, request: BisectionRequest) -> int:
    """Queue the run of the two ends; the sweeper adds the others. Returns the bisection's id."""
    settings, ends = service.settings, [request.good, request.bad]
    catalog = list_catalog(settings.workloads)
    plan = plan_run(settings, catalog, ends, request.workloads, request.options(), local=False)
    plan.run.pool = request.pool
    with service.database.read() as session:
        ready = runs.versions(session)
    bisection_id = bisecting.start(service.database, settings, plan, ready)
    wake(service, plan.run)
    return bisection_id


def wake(service: Service, run: RunRow) -> None:
    with service.database.read() as session:
        job_ids = [job.id for job in jobs.of_run(session, run.id)]
    for job_id in job_ids:
        if not queue.wake(service.celery, run, job_id):
            break


def queue_demo(service: Service) -> tuple[int, str] | None:
    """On an empty database: a run's id, and what it will download."""
    with service.database.read() as session:
        if runs.newest(session, 1):
            return None
    releases = latest_releases(service.settings, 2)
    wheels = " and ".join(
        f"torch {one.version}" + (f" ({wording.size(one.wheel_bytes)})" if one.wheel_bytes else "")
        for one in releases
    )
    run_id = submit(service, RunRequest(builds=[one.version for one in releases]))
    return run_id, (
        f"The demo downloads {wheels} with their dependencies, unless it has them already. "
        f"Each takes about 5 GB under {service.settings.envs}."
    )


def _earlier(service: Service, key: str | None, fingerprint: str) -> int | None:
    if key is None:
        return None
    with service.database.read() as session:
        run = runs.with_key(session, key)
        if run and run.request_hash != fingerprint:
            raise UsageError(f"This Idempotency-Key started run {run.id}, with another request.")
        return run.id if run else None
