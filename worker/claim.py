"""Which job a worker takes, and whether it is the job that the server meant."""

import socket
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.exc import DBAPIError

from torchtrend import __version__, secrets
from torchtrend.catalog import list_catalog
from torchtrend.catalog.programs import on_a_branch
from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.runs import queue
from torchtrend.runs.commits import log_of
from torchtrend.settings import Settings
from torchtrend.store import jobs
from torchtrend.store.database import Database
from torchtrend.store.jobs import SHORT_RUN_CASES, Claim
from torchtrend.store.tables import WorkerRow
from torchtrend.worker.job import Worker, run_job

LONG_SECONDS = 120  # a job that has taken this long is a long one, however few its cases


def take_jobs(worker: Worker, row: WorkerRow) -> int:
    """Run every waiting job, whichever one the message named, and return their number."""
    taken = 0
    while not worker.stop.is_set() and (claim := _claim_next(worker.database, row)):
        run_job(worker, claim)
        taken += 1
    return taken


def cut_in(database: Database, row: WorkerRow, current: Claim, seconds: float) -> Claim | None:
    """Claim a job of a run that is much shorter than the current one, if there is any."""
    max_cases = SHORT_RUN_CASES
    if seconds <= LONG_SECONDS:
        max_cases = min(max_cases, current.run_cases // 2)
    try:
        return _claim_next(database, row, max_cases, current.run_id)
    except DBAPIError:
        return None


def own_cases(settings: Settings, claim: Claim) -> list[Case]:
    """Return the job's cases from this worker's disk, whatever path the server found them at."""
    here = f"The worker on {socket.gethostname()}"
    advice = "Give the server and its workers the same torchtrend and TORCHTREND_WORKLOADS files."
    if claim.version != __version__:
        raise TorchtrendError(
            f"{here} has torchtrend {__version__}, and the run expects {claim.version}. {advice}"
        )
    own = list_catalog(settings.workloads).setups(claim.options.device_type, claim.cases)
    cases = []
    for asked in claim.cases:
        case = own.get(asked.setup)
        case = on_a_branch(case) if case and case.program and claim.builds[0].commit else case
        if case is None or not _is_same_revision(case, asked):
            lacks = "has another revision of" if case else "does not have"
            raise TorchtrendError(f"{here} {lacks} {asked.setup}. {advice}")
        cases.append(replace(case, variant=asked.variant, screen=asked.screen))
    _require_listed_commits(claim, cases, here)
    return cases


def _require_listed_commits(claim: Claim, cases: Sequence[Case], here: str) -> None:
    """Refuse a commit that this worker's own clone does not have on a listed branch."""
    for wanted in (build.settings for build in claim.builds if build.settings.commit):
        log = log_of(cases, wanted.ref or "")
        if wanted.commit not in log.shas:
            raise TorchtrendError(
                f"{here} does not have {(wanted.commit or '')[:8]} on {log.branch}. Either its "
                "clone needs a `git fetch`, or the branch has been rewritten."
            )


def _is_same_revision(own: Case, stored: Case) -> bool:
    packages = tuple(map(secrets.mask, own.packages))
    return (own.revision, packages) == (stored.revision, stored.packages)


def _claim_next(
    database: Database, row: WorkerRow, max_cases: int | None = None, but_run: int | None = None
) -> Claim | None:
    while True:
        with database.read() as session:
            rows = queue.next_job(session, row, max_cases, but_run)
        if rows is None:
            return None
        with database.write(brief=True) as session:
            job, run = jobs.with_run(session, rows[0].id) or rows
            if job.state == "queued" and queue.serves(row, run):  # else another was quicker
                run.pool = row.pool
                testbed = row.testbed.for_run(run.options)
                return jobs.claim(session, job, run, row.name, testbed)
