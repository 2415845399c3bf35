"""Reading the live workers, the backlog of jobs, and the jobs of a run."""

from collections.abc import Sequence
from datetime import datetime

from torchtrend.server.api.schemas import Job, WorkerInfo
from torchtrend.server.service import Service
from torchtrend.store import counts, jobs, rows, runs, workers
from torchtrend.store.tables import JobRow


def alive(service: Service) -> list[WorkerInfo]:
    with service.database.read() as session:
        run_ids = jobs.runs_of_workers(session)
        return [
            WorkerInfo(**vars(row), run=run_ids.get(row.name)) for row in workers.alive(session)
        ]


def backlog(service: Service) -> Sequence[tuple[str | None, int, datetime]]:
    """Return each pool (None for any), its waiting jobs, and since when they have waited."""
    with service.database.read() as session:
        return counts.queued_jobs(session)


def run_jobs(service: Service, run_id: int) -> list[Job]:
    with service.database_of(run_id).read() as session:
        job_rows = jobs.of_run(session, runs.get(session, run_id).id)
        return [Job.model_validate(job, from_attributes=True) for job in job_rows]


def job_log(service: Service, job_id: int) -> str:
    with service.database_of(job_id).read() as session:
        return rows.with_id(session, JobRow, "job", job_id).log
