"""Dropping what is no longer needed."""

from datetime import timedelta

from torchtrend.runs import queue
from torchtrend.server.service import Service
from torchtrend.store import results, runs, workers
from torchtrend.store.columns import now

DEAD_WORKER_DAYS = 1  # long enough for an alert on its heartbeat to be seen


def prune(service: Service) -> None:
    """One run at a time, so that no writer waits long."""
    with service.database.write() as session:
        workers.forget(session, now() - timedelta(days=DEAD_WORKER_DAYS))
        idle = not runs.count_active(session)
    # Should a run be queued just now and lose its message, the sweeper sends another.
    queue.forget_messages(service.celery, undelivered_too=idle)
    days = service.settings.keep_samples_days
    while days is not None:
        with service.database.write() as session:
            if (run := runs.to_prune(session, now() - timedelta(days=days))) is None:
                return
            results.prune(session, run.id)
            run.pruned = True
