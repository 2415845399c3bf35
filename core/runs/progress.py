"""How far an active run is, and what it waits for."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy.orm import Session

from torchtrend.formatting import count
from torchtrend.model.report import ACTIVE
from torchtrend.runs import queue
from torchtrend.store import runs, workers
from torchtrend.store.columns import now
from torchtrend.store.jobs import count_runs_ahead, runs_of_workers
from torchtrend.store.tables import JobRow, RunRow


def sentence(session: Session, run: RunRow, jobs: Sequence[JobRow]) -> str:
    for number, job in enumerate(jobs, 1):
        if job.state == "running":
            part = f"Job {number} of {len(jobs)}: " if len(jobs) > 1 else ""
            return part + (job.progress or "Starting")
    able = [worker.name for worker in workers.alive(session) if queue.serves(worker, run)]
    if not (run.local or able):
        return lacking_worker(run)
    ahead = count_runs_ahead(session, run)
    behind = f", behind {count(ahead, 'other run')}" if ahead and not run.local else ""
    for name, run_id in runs_of_workers(session).items():
        if name in able:
            first, *rest = runs.get(session, run_id).selectors or ["cases"]
            subject = f"{first} and {len(rest):,} more" if rest else first
            return f"Waiting for its turn{behind}: {name} is measuring {subject} in run {run_id}"
    return f"Waiting for its turn{behind}"


def share_done(jobs: Sequence[JobRow]) -> float | None:
    """Estimate how much of the measuring is done, taking jobs to be of one size."""
    shares = [
        (now() - job.started_at) / max(job.expected_at - job.started_at, timedelta(seconds=1))
        for job in jobs
        if job.state == "running" and job.started_at and job.expected_at
    ]
    ended = sum(job.state not in ACTIVE for job in jobs)
    return (ended + sum(min(1.0, share) for share in shares)) / len(jobs) if shares else None


def seconds_left(jobs: Sequence[JobRow]) -> float | None:
    """Estimate the time left, taking jobs to be of one size and the workers to stay as many."""
    spans = [
        (job.started_at, max(job.expected_at, now()))
        for job in jobs
        if job.state == "running" and job.started_at and job.expected_at
    ]
    if not spans:
        return None
    job_seconds = sum((end - start).total_seconds() for start, end in spans) / len(spans)
    waiting = sum(job.state == "queued" for job in jobs)
    running = (max(end for _, end in spans) - now()).total_seconds()
    return round(max(0.0, running) + waiting * job_seconds / len(spans))


def lacking_worker(run: RunRow) -> str:
    pool = f" --pool {run.pool}" if run.pool else ""
    needs = f" on {run.testbed}" if run.testbed else ""
    if not run.testbed and run.options.threads > 1:
        needs = f" with {run.options.threads} cores"
    command = f"torchtrend worker --device {run.options.device}{pool}"
    return f"Waiting for a worker{needs}. Start one with: {command}"
