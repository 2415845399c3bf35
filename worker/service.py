"""The Celery worker: one for each CPU host, card or set of cards."""

import logging
import os
import re
import socket
import threading
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning
from sqlalchemy.exc import DBAPIError

from torchtrend.catalog import list_catalog
from torchtrend.errors import UsageError
from torchtrend.model.options import device_of
from torchtrend.runs import queue
from torchtrend.settings import Settings
from torchtrend.store import workers
from torchtrend.store.database import open_database
from torchtrend.store.tables import WorkerRow
from torchtrend.worker import claim
from torchtrend.worker.job import Worker
from torchtrend.worker.machine import Machine
from torchtrend.worker.measuring import host_lock

ANNOUNCE_SECONDS = 10

log = logging.getLogger(__name__)


def work(settings: Settings, device: str, pool: str | None, alive_file: Path | None) -> None:
    """Take jobs until SIGTERM or Ctrl-C, on which the job in hand goes back to the queue."""
    machine = Machine.open(device)
    with ExitStack() as locks:
        for card in machine.cards:
            locks.enter_context(host_lock.only_worker(settings.turns, card.uuid))
        _work(settings, machine, pool, alive_file)


def _work(settings: Settings, machine: Machine, pool: str | None, alive_file: Path | None) -> None:
    device = machine.device
    pool = pool or machine.default_pool
    if not re.fullmatch(queue.POOL_PATTERN, pool):
        raise UsageError(f"{pool!r} is not a pool's name. Use letters, digits, '.', '_' and '-'.")
    for problem in list_catalog(settings.workloads).problems:
        log.warning("%s", problem)
    name = f"{device}@{socket.gethostname()}:{os.getpid()}"
    testbed = machine.offer(len(machine.cores))
    device = device_of(card.number for card in machine.cards)
    row = WorkerRow(name=name, pool=pool, device=device, testbed=testbed)
    database, find_cases = open_database(settings), partial(claim.own_cases, settings)
    cut_in = partial(claim.cut_in, database, row)
    worker = Worker(name, settings, database, machine, find_cases, cut_in=cut_in)
    app = queue.celery_app(settings)

    def task(job_id: int) -> None:
        claim.take_jobs(worker, row)

    app.task(name=queue.TASK)(task)
    signals.worker_shutting_down.connect(lambda **_: worker.stop.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # ours stays as it is
    # Celery warns root of pickled messages, and we accept JSON alone.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    announcer = threading.Thread(target=_announce, args=(worker, row, alive_file), daemon=True)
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


def _announce(worker: Worker, row: WorkerRow, alive_file: Path | None) -> None:
    while True:
        stopping = worker.stop.is_set()
        try:
            with worker.database.write(brief=True) as session:
                if stopping:
                    workers.withdraw(session, row.name)
                else:
                    workers.announce(session, row.name, row.pool, row.device, row.testbed)
            if alive_file:
                alive_file.touch()
        except OSError as error:
            log.warning("The file of --alive-file cannot be written: %s", error)
        except DBAPIError as error:
            log.warning("The database does not answer: %s", error.orig)
        if stopping:
            return
        worker.stop.wait(ANNOUNCE_SECONDS)
