"""The Celery worker: one for each device."""

import logging
import os
import re
import socket
import threading
import warnings
from dataclasses import replace
from functools import partial

from celery import signals
from celery.exceptions import SecurityWarning
from sqlalchemy.exc import SQLAlchemyError

from torchtrend.cases import Case
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.runs import queue
from torchtrend.runs.catalog import list_catalog
from torchtrend.settings import Settings
from torchtrend.store import jobs, workers
from torchtrend.store.database import open_database
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import WorkerRow
from torchtrend.worker.job import Worker, run_job
from torchtrend.worker.machine import Machine
from torchtrend.worker.progress import Sparingly

ANNOUNCE_SECONDS = 10

log = logging.getLogger(__name__)


def work(settings: Settings, device: str, pool: str | None) -> None:
    """Until SIGTERM or Ctrl-C, on which the job in hand goes back to the queue."""
    machine = Machine.open(device)
    pool = pool or machine.default_pool
    if not re.fullmatch(queue.POOL_PATTERN, pool):
        raise UsageError(f"{pool!r} is not a pool's name. Use letters, digits, '.', '_' and '-'.")
    for problem in list_catalog(settings.workloads).problems:
        log.warning("%s", problem)
    name = f"{device}@{socket.gethostname()}:{os.getpid()}"
    database, find_cases = open_database(settings), partial(own_cases, settings)
    worker = Worker(name, settings, database, machine, find_cases, Sparingly(log.info))
    testbed = machine.testbed(len(machine.cores))
    device = "cuda:0" if device == "cuda" else device
    me = WorkerRow(name=name, pool=pool, device=device, testbed=testbed)
    app = queue.celery_app(settings)

    def task(job_id: int) -> None:
        take_job(worker, me, job_id)

    app.task(name=queue.TASK)(task)
    signals.worker_shutting_down.connect(lambda **_: worker.stop.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # ours stays as it is
    # Celery warns root of pickled messages, and we accept JSON alone.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    announcer = threading.Thread(target=_announce, args=(worker, me), daemon=True)
    announcer.start()
    log.info("Worker %s serves the pool %s", name, pool)
    try:
        # Solo: the job runs in the main thread, whose end takes the probes with it. The job's own
        # heartbeat and timeouts do what a pool of processes would be for.
        app.Worker(
            hostname=name,
            pool="solo",
            queues=queue.queues(pool, device),
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        worker.stop.set()
        announcer.join()


def take_job(worker: Worker, me: WorkerRow, job_id: int) -> None:
    """A message for a job that is taken, over or another testbed's does nothing."""
    with worker.database.write() as session:
        found = jobs.with_run(session, job_id)
        if found is None or found[0].state != "queued" or worker.stop.is_set():
            return
        job, run = found
        if not queue.serves(me, run):
            return  # the sweeper wakes a worker that does
        run.pool = me.pool
        testbed = replace(me.testbed, threads=run.options.threads)
        claim = jobs.claim(session, job, run, worker.name, testbed)
    log.info("Run %d, job %d: started", run.id, job_id)
    run_job(worker, claim)
    log.info("Run %d, job %d: ended", run.id, job_id)


def own_cases(settings: Settings, claim: Claim) -> list[Case]:
    """Code comes from this worker's disk, whatever path the server found it at."""
    own = list_catalog(settings.workloads).setups(claim.options.device_type)
    cases = []
    for asked in claim.cases:
        case = own.get(asked.setup)
        if case is None or (case.revision, case.packages) != (asked.revision, asked.packages):
            raise TorchtrendError(
                f"The worker on {socket.gethostname()} "
                f"{'has another revision of' if case else 'does not have'} {asked.setup}. Give "
                "the server and its workers the same torchtrend and TORCHTREND_WORKLOADS files."
            )
        cases.append(replace(case, variant=asked.variant))
    return cases


def _announce(worker: Worker, me: WorkerRow) -> None:
    while True:
        stopping = worker.stop.is_set()
        try:
            with worker.database.write() as session:
                if stopping:
                    workers.withdraw(session, me.name)
                else:
                    workers.announce(session, me.name, me.pool, me.device, me.testbed)
        except SQLAlchemyError as error:
            log.warning("The database does not answer: %s", error)
        if stopping:
            return
        worker.stop.wait(ANNOUNCE_SECONDS)
