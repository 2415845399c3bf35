"""Deleting dead workers, old queue messages and old samples."""

from datetime import timedelta

from torchtrend.runs import queue
from torchtrend.server.service import Service
from torchtrend.store import results, runs, workers
from torchtrend.store.columns import now


def prune(service: Service) -> None:
    with service.database.write() as session:
        # A dead worker stays listed for a day, so that an alert on its heartbeat can be seen.
        workers.forget(session, now() - timedelta(days=1))
        is_idle = not runs.count_active(session)
    # If a run is queued just now and loses its message, the sweeper sends another.
    queue.forget_messages(service.celery, undelivered_too=is_idle)
    days = service.settings.keep_samples_days
    while days is not None:  # one run a transaction, so that no other writer waits long
        with service.database.write() as session:
            if (run := runs.to_prune(session, now() - timedelta(days=days))) is None:
                return
            results.prune(session, run.id)
            run.pruned = True
