"""Prometheus metrics. They come from the database, so all servers report the same values."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from torchtrend.model.regressions import RegressionState
from torchtrend.model.report import State
from torchtrend.server.api.schemas import MailState
from torchtrend.store import counts, rows
from torchtrend.store.columns import now
from torchtrend.store.database import Database
from torchtrend.store.tables import JobRow, MailRow, RegressionRow, WorkerRow

BUCKET_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600)
STATES = {
    "jobs": (JobRow.state, State),
    "outbox_mails": (MailRow.state, MailState),
    "regressions": (RegressionRow.state, RegressionState),
}


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        depth = _gauge("queue_depth", "Jobs that wait for a worker.", "pool")
        wait = _gauge("queue_oldest_seconds", "The age of the oldest run with such a job.", "pool")
        age = _gauge("worker_heartbeat_age_seconds", "Since a worker was heard.", "worker", "pool")
        with self._database.read() as session:
            for name, (column, states) in STATES.items():
                totals, gauge = counts.by_value(session, column), _gauge(name, "By state.", "state")
                for state in get_args(states):
                    gauge.add_metric([state], totals.get(state, 0))
                yield gauge
            for pool, jobs, since in counts.queued_jobs(session) or [(None, 0, now())]:
                depth.add_metric([pool or ""], jobs)
                wait.add_metric([pool or ""], (now() - since).total_seconds())
            for worker in rows.list_all(session, WorkerRow):
                age.add_metric([worker.name, worker.pool], (now() - worker.seen_at).total_seconds())
            total, bucket_counts = counts.job_seconds(session, BUCKET_SECONDS)
        buckets = list(zip([*map(str, BUCKET_SECONDS), "+Inf"], bucket_counts, strict=True))
        yield HistogramMetricFamily("torchtrend_job_seconds", "How long jobs took.", buckets, total)
        yield from (depth, wait, age)


def _gauge(name: str, documentation: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"torchtrend_{name}", documentation, labels=labels)
