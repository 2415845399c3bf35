"""Prometheus metrics. All come from the database, so every server gives the same."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from torchtrend.store import counts, rows
from torchtrend.store.columns import now
from torchtrend.store.database import Database
from torchtrend.store.tables import JobRow, MailRow, RegressionRow, WorkerRow

JOB_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600)
STATES = {
    "jobs": (JobRow.state, ["queued", "running", "finished", "failed", "cancelled"]),
    "outbox_mails": (MailRow.state, ["waiting", "sent", "failed", "kept"]),
    "regressions": (RegressionRow.state, ["open", "acknowledged", "ignored", "fixed"]),
}


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        depth = _gauge("queue_depth", "Jobs that wait for a worker.", "pool")
        wait = _gauge("queue_oldest_seconds", "The age of the oldest run with such a job.", "pool")
        beat = _gauge("worker_heartbeat_age_seconds", "Since a worker was heard.", "worker", "pool")
        with self._database.read() as session:
            for name, (column, states) in STATES.items():
                counted, gauge = (
                    counts.by_value(session, column),
                    _gauge(name, "By state.", "state"),
                )
                for state in states:
                    gauge.add_metric([state], counted.get(state, 0))
                yield gauge
            for pool, number, since in counts.queued_jobs(session) or [(None, 0, now())]:
                depth.add_metric([pool or ""], number)
                wait.add_metric([pool or ""], (now() - since).total_seconds())
            for worker in rows.every(session, WorkerRow):
                beat.add_metric(
                    [worker.name, worker.pool], (now() - worker.seen_at).total_seconds()
                )
            total, within = counts.job_seconds(session, JOB_SECONDS)
        buckets = list(zip([*map(str, JOB_SECONDS), "+Inf"], within, strict=True))
        yield HistogramMetricFamily("torchtrend_job_seconds", "How long jobs took.", buckets, total)
        yield from (depth, wait, beat)


def _gauge(name: str, documentation: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"torchtrend_{name}", documentation, labels=labels)
