"""Runs that no worker can take. Silence must not look like good news."""

from collections import defaultdict
from datetime import timedelta

from torchtrend.runs import progress, queue
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.store import runs, workers
from torchtrend.store.columns import now

PATIENCE_MINUTES = 10


def tell_of_stalls(service: Service) -> None:
    """Once for each run, and in one mail for those that wait together."""
    with service.database.read() as session:
        if not runs.active(session):
            return
    with service.database.alone("stalls"), service.database.write() as session:
        alive, untold = workers.alive(session), defaultdict(list)
        for run in runs.active(session):
            if any(queue.serves(worker, run) for worker in alive):
                run.unserved_since, run.stall_told = None, False
            elif run.unserved_since is None:
                run.unserved_since = now()
            elif not run.stall_told:
                untold[run.options.device_type].append(run)
        overdue = now() - timedelta(minutes=PATIENCE_MINUTES)
        for device_type, its in untold.items():
            if any(run.unserved_since and run.unserved_since <= overdue for run in its):
                waiting = [(run.id, progress.lacking_worker(run)) for run in its]
                content = compose.stalled(waiting, PATIENCE_MINUTES)
                enqueue.post_to_all(session, service.settings, device_type, content)
                for run in its:
                    run.stall_told = True
