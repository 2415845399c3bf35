"""Mailing about runs that no worker can take, since silence would look like good news."""

from collections import defaultdict
from datetime import timedelta

from torchtrend.runs import progress, queue
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.store import runs, workers
from torchtrend.store.columns import now

STALL_MINUTES = 10  # longer than the restart of a worker takes


def report_stalls(service: Service) -> None:
    """Report each stalled run once. Runs that wait for one type of device share a mail."""
    with service.database.read() as session:
        if not runs.active(session):
            return
    with service.database.alone("stalls"), service.database.write() as session:
        alive, unreported = workers.alive(session), defaultdict(list)
        for run in runs.active(session):
            if any(queue.serves(worker, run) for worker in alive):
                run.unserved_since, run.stall_told = None, False
            elif run.unserved_since is None:
                run.unserved_since = now()
            elif not run.stall_told:
                unreported[run.options.device_type].append(run)
        cutoff = now() - timedelta(minutes=STALL_MINUTES)
        for device_type, stalled in unreported.items():
            if any(run.unserved_since and run.unserved_since <= cutoff for run in stalled):
                reasons = [(run.id, progress.lacking_worker(run)) for run in stalled]
                content = compose.stalled_runs(reasons, STALL_MINUTES)
                enqueue.post_to_all(session, service.settings, device_type, content)
                for run in stalled:
                    run.stall_told = True
