"""Jobs: who holds one, and for how long."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import JSON, func, select, tuple_, type_coerce, update
from sqlalchemy.orm import Session

from torchtrend.errors import Stopped
from torchtrend.limits import MAX_LOG_CHARACTERS
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Record
from torchtrend.model.options import Options
from torchtrend.model.report import ACTIVE, State
from torchtrend.model.testbeds import Testbed
from torchtrend.store import results, runs
from torchtrend.store.columns import now
from torchtrend.store.tables import CaseRow, JobRow, RunRow

SHORT_RUN_CASES = 30
_DEVICE = type_coerce(RunRow.options, JSON)["device"].as_string()
_TURN = RunRow.cases > SHORT_RUN_CASES, func.coalesce(RunRow.confirms_id, RunRow.id)


@dataclass(frozen=True)
class Earlier:
    """What an earlier attempt has stored. It stays there until this attempt replaces it."""

    # Each usable build's version, git hash and lock.
    builds: dict[str, tuple[str, str | None, str | None]] = field(default_factory=dict)
    records: dict[tuple[str, str], Record] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Claim:
    """One attempt at a job, with all that the job asks for."""

    job_id: int
    attempt: int
    run_id: int
    builds: list[Build]
    cases: list[Case]
    options: Options
    budget_seconds: float | None
    run_cases: int  # in all the jobs of its run
    version: str
    log: str  # of earlier attempts
    earlier: Earlier = field(default_factory=Earlier)
    in_bisection: bool = False


def of_run(session: Session, run_id: int) -> Sequence[JobRow]:
    return session.scalars(select(JobRow).where(JobRow.run_id == run_id).order_by(JobRow.id)).all()


def with_run(session: Session, job_id: int) -> tuple[JobRow, RunRow] | None:
    """Lock a job's run, and return both as they then stand."""
    run_id = session.scalar(select(JobRow.run_id).where(JobRow.id == job_id))
    if run_id is None:
        return None
    run = runs.get(session, run_id, lock=True)
    return session.get_one(JobRow, job_id, with_for_update=True, populate_existing=True), run


def claim(session: Session, job: JobRow, run: RunRow, worker: str, testbed: Testbed) -> Claim:
    """Give a queued job from `with_run` to a worker, whose testbed then binds the run."""
    earlier = _earlier(session, job) if job.attempt else Earlier()
    job.state, job.attempt, job.worker, job.touched_at = "running", job.attempt + 1, worker, now()
    job.started_at, job.expected_at = now(), None
    run.state, run.testbed = "running", testbed
    query = select(CaseRow.case).where(CaseRow.job_id == job.id).order_by(CaseRow.position)
    cases = list(session.scalars(query))
    return Claim(
        job_id=job.id,
        attempt=job.attempt,
        run_id=run.id,
        builds=run.builds,
        cases=cases,
        options=run.options,
        budget_seconds=job.budget_seconds,
        run_cases=run.cases,
        version=run.version,
        log=job.log,
        earlier=earlier,
        in_bisection=run.bisection_id is not None,
    )


def _earlier(session: Session, job: JobRow) -> Earlier:
    builds = {
        row.build: (row.facts.version, row.facts.git, row.lock)
        for row in results.environments(session, job.run_id)
        if row.job_id == job.id and row.facts and not row.error
    }
    records = results.records(session, job.run_id, results.Only(jobs=[job.id]))
    return Earlier(builds, records, job.findings)


def waiting(
    session: Session, pool: str, most_cases: int | None
) -> Generator[tuple[JobRow, RunRow]]:
    """Yield queued jobs: short runs first, then the oldest. A check counts as its run's age."""
    query = select(JobRow, RunRow).join(RunRow).where(JobRow.state == "queued", ~RunRow.local)
    query = query.where(func.coalesce(RunRow.pool, pool) == pool)
    query = query if most_cases is None else query.where(RunRow.cases <= most_cases)
    query = query.order_by(*_TURN, JobRow.id)
    with session.execute(query.execution_options(yield_per=20)) as rows:
        yield from rows


def count_runs_ahead(session: Session, run: RunRow) -> int:
    """Return how many runs that have not begun come before this one, on its kind of device."""
    turn = run.cases > SHORT_RUN_CASES, run.confirms_id or run.id, run.id
    query = select(func.count()).where(RunRow.state == "queued", ~RunRow.local)
    query = query.where(_DEVICE.startswith(run.options.device_type))
    if run.pool:
        query = query.where(func.coalesce(RunRow.pool, run.pool) == run.pool)
    return session.scalar(query.where(tuple_(*_TURN, RunRow.id) < turn)) or 0


def mark_woken(session: Session, job_id: int) -> None:
    still = JobRow.id == job_id, JobRow.state == "queued"
    session.execute(update(JobRow).where(*still).values(touched_at=now()))


def log_line(log: str, text: str) -> str:
    return f"{log}{now():%Y-%m-%d %H:%M:%S} {text}\n"[-MAX_LOG_CHARACTERS:]


def hold(session: Session, claim: Claim, **changes: object) -> None:
    """Prove the claim and update the job, or raise Stopped. Every write for a job begins here."""
    ours = (JobRow.id == claim.job_id, JobRow.attempt == claim.attempt, JobRow.state == "running")
    touch = update(JobRow).where(*ours).values(touched_at=now(), **changes)
    if session.scalar(touch.returning(JobRow.id)) is None:
        raise Stopped


def excuse(session: Session, claim: Claim, seconds: float) -> None:
    """Keep the job from counting as lost for so long, or until its next heartbeat."""
    hold(session, claim)
    until = now() + timedelta(seconds=seconds)
    session.execute(update(JobRow).where(JobRow.id == claim.job_id).values(touched_at=until))


def release(
    session: Session, claim: Claim, state: State, error: str | None = None, **changes: object
) -> RunRow:
    run = runs.get(session, claim.run_id, lock=True)
    hold(session, claim, state=state, error=error, progress=None, **changes)
    return run


def untouched(session: Session, state: State, seconds: float) -> Sequence[int]:
    since = now() - timedelta(seconds=seconds)
    query = select(JobRow.id).where(JobRow.state == state, JobRow.touched_at < since)
    return session.scalars(query.order_by(JobRow.id)).all()


def runs_of_workers(session: Session) -> dict[str | None, int]:
    """Return the run that each busy worker is measuring now, which may be one that cut in."""
    query = select(JobRow.worker, JobRow.run_id).where(JobRow.state == "running")
    return dict(session.execute(query.order_by(JobRow.started_at)).all())


def all_ended(session: Session, run_id: int) -> bool:
    query = select(JobRow.id).where(JobRow.run_id == run_id, JobRow.state.in_(ACTIVE))
    return session.scalar(query.limit(1)) is None
