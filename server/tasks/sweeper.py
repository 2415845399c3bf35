"""Advancing bisections, and queuing jobs again after a lost message or a dead worker."""

import logging
from datetime import timedelta

from torchtrend.runs import bisecting, finish, queue
from torchtrend.server.service import Service
from torchtrend.server.services.submit import wake_workers
from torchtrend.store import bisections, jobs, workers
from torchtrend.store.columns import now

WAKE_AGAIN_SECONDS = 6  # an idle worker takes a message much sooner than this
MAX_LOST_WORKERS = 3  # a job that has lost so many is probably what kills them

log = logging.getLogger(__name__)


def sweep(service: Service) -> None:
    with service.database.read() as session:
        running = bisections.running(session)
    for bisection_id in running:
        if run := bisecting.advance(service.database, bisection_id):
            wake_workers(service, run)
    _requeue_jobs(service)


def _requeue_jobs(service: Service) -> None:
    with service.database.read() as session:
        quiet_ids = jobs.untouched(session, "running", workers.QUIET_SECONDS)
        busy = jobs.runs_of_workers(session)
        idle = [worker for worker in workers.alive(session) if worker.name not in busy]
    for job_id in quiet_ids:
        _release_quiet_job(service, job_id)
    # Only idle workers get another message, or messages would pile up while all are busy.
    for worker in idle:
        with service.database.read() as session:
            job, run = queue.next_job(session, worker) or (None, None)
        if job and run and now() - job.touched_at > timedelta(seconds=WAKE_AGAIN_SECONDS):
            with service.database.write() as session:
                jobs.mark_woken(session, job.id)
            queue.wake(service.celery, run, job.id, worker.pool)


def _release_quiet_job(service: Service, job_id: int) -> None:
    with service.database.write() as session:
        job, run = jobs.with_run(session, job_id) or (None, None)
        quiet_ids = jobs.untouched(session, "running", workers.QUIET_SECONDS)
        if job is None or run is None or job_id not in quiet_ids:
            return
        log.warning("Run %d, job %d: %s went quiet", run.id, job_id, job.worker)
        job.losses += 1
        job.log = jobs.log_line(job.log, f"{job.worker} went quiet.")
        job.state, job.progress = "queued", None
        if run.local:
            error = "The compare command that was measuring this run has died."
            finish.end(session, run, "failed", error)
        elif job.losses >= MAX_LOST_WORKERS:
            job.state = "failed"
            job.error = f"{job.losses} workers died during one job, the last being {job.worker}."
            finish.finish_if_done(session, run)
