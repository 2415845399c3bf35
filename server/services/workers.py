"""Reading the live workers, the backlog of jobs, and the jobs of a run."""

from dataclasses import dataclass
from datetime import datetime

from torchtrend.server.api.schemas import Job, WorkerInfo
from torchtrend.server.service import Service
from torchtrend.store import counts, jobs, rows, runs, workers
from torchtrend.store.tables import JobRow


@dataclass(frozen=True)
class Backlog:
    pool: str | None  # None for jobs that any pool may take
    jobs: int
    since: datetime


def alive(service: Service) -> list[WorkerInfo]:
    with service.database.read() as session:
        run_ids = jobs.runs_of_workers(session)
        return [
            WorkerInfo(**vars(row), run=run_ids.get(row.name)) for row in workers.alive(session)
        ]


def backlog(service: Service) -> list[Backlog]:
    with service.database.read() as session:
        return [Backlog(*row) for row in counts.queued_jobs(session)]


def jobs_of(service: Service, run_id: int) -> list[Job]:
    with service.database.read() as session:
        run_jobs = jobs.of_run(session, runs.get(session, run_id).id)
        return [Job.model_validate(job, from_attributes=True) for job in run_jobs]


def log_of(service: Service, job_id: int) -> str:
    with service.database.read() as session:
        return rows.with_id(session, JobRow, "job", job_id).log
