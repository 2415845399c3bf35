"""Workers, the queue, and what each job has done."""

from dataclasses import dataclass
from datetime import datetime

from torchtrend.server.api.schemas import Job, WorkerInfo
from torchtrend.server.service import Service
from torchtrend.store import counts, jobs, rows, runs, workers
from torchtrend.store.tables import JobRow


@dataclass(frozen=True)
class Backlog:
    pool: str | None  # None where any pool may take them
    jobs: int
    since: datetime


def alive(service: Service) -> list[WorkerInfo]:
    with service.database.read() as session:
        busy = jobs.runs_of_workers(session)
        return [WorkerInfo(**vars(row), run=busy.get(row.name)) for row in workers.alive(session)]


def backlog(service: Service) -> list[Backlog]:
    with service.database.read() as session:
        return [Backlog(*row) for row in counts.queued_jobs(session)]


def jobs_of(service: Service, run_id: int) -> list[Job]:
    with service.database.read() as session:
        its = jobs.of_run(session, runs.get(session, run_id).id)
        return [Job.model_validate(job, from_attributes=True) for job in its]


def log_of(service: Service, job_id: int) -> str:
    with service.database.read() as session:
        return rows.with_id(session, JobRow, "job", job_id).log
