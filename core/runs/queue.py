"""The Celery app. A message only wakes a worker: the database says what is to be done."""

import logging
import os
from collections import Counter
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

from celery import Celery
from kombu.exceptions import OperationalError
from sqlalchemy.orm import Session

from torchtrend.errors import UsageError
from torchtrend.model.options import Options, device_type
from torchtrend.settings import Settings
from torchtrend.store import jobs, workers
from torchtrend.store.tables import JobRow, RunRow, WorkerRow

TASK = "torchtrend.run_job"
POOL_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
LIKELY_WORKERS = 2
# Celery prefers these to anything that an app sets. Where they exist, they are another app's.
CELERY_VARIABLES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
    "CELERY_LOADER",
)

log = logging.getLogger(__name__)


def celery_app(settings: Settings) -> Celery:
    for name in CELERY_VARIABLES:
        os.environ.pop(name, None)
    app = Celery("torchtrend", broker=broker_url(settings), set_as_current=False)
    waits = {"socket_connect_timeout": 3, "socket_timeout": 10} if settings.broker_url else {}
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,  # the sweeper sends again
        broker_transport_options=waits,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def broker_url(settings: Settings) -> str:
    if settings.broker_url is None:
        settings.home.mkdir(parents=True, exist_ok=True)
        return f"sqla+sqlite:///{settings.home / 'queue.db'}"
    url = settings.broker_url.get_secret_value().strip()
    if urlsplit(url).scheme not in ("redis", "rediss", "redis+socket"):
        raise UsageError("TORCHTREND_BROKER_URL must look like redis://host:6379/0.")
    return _with_tls_checks(url) if urlsplit(url).scheme == "rediss" else url


def _with_tls_checks(url: str) -> str:
    """Turn on the checks of certificate and host name, which kombu leaves off by default."""
    given = {name: values[0] for name, values in parse_qs(urlsplit(url).query).items()}
    wanted = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    match given.get("ssl_cert_reqs", "required"):
        case "none" | "CERT_NONE":
            return url
        case "required" | "optional" | "CERT_REQUIRED" | "CERT_OPTIONAL":
            added = [f"{name}={value}" for name, value in wanted.items() if name not in given]
            address, _, query = url.partition("?")
            return f"{address}?{'&'.join(filter(None, [query, *added]))}"
    raise UsageError("In TORCHTREND_BROKER_URL, ssl_cert_reqs must be required or none.")


def prepare_broker(app: Celery) -> None:
    """Make the embedded transport's tables now, since two processes would race to on first use."""
    if app.conf.broker_url.startswith("sqla+"):
        with app.connection_for_write() as connection:
            connection.default_channel.queue_declare("cpu")


def forget_messages(app: Celery, *, undelivered_too: bool) -> None:
    """Delete the embedded transport's old messages, which it only marks as delivered."""
    if app.conf.broker_url.startswith("sqla+"):
        with app.connection_for_write() as connection:
            channel = connection.default_channel
            messages = channel.session.query(channel.message_cls)
            (messages if undelivered_too else messages.filter_by(visible=False)).delete()
            channel.session.commit()


def queues(pool: str, device: str) -> list[str]:
    """Return the queues that a worker listens to."""
    return [f"{device_type(device)}.{pool}", device_type(device)]


def wake(app: Celery, run: RunRow, job_id: int, pool: str | None = None) -> bool:
    """Send a message for a job. Return False if the broker did not take it."""
    kind, pool = run.options.device_type, run.pool or pool
    queue = kind if pool is None else f"{kind}.{pool}"
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            app.send_task(TASK, args=[job_id], queue=queue, connection=connection)
    except OperationalError as error:
        log.warning("Job %d waits until the broker is back: %s", job_id, error)
        return False
    return True


def serves(worker: WorkerRow, run: RunRow) -> bool:
    """True if the worker may take the run's jobs. A run stays in one pool and on one testbed."""
    return (
        not run.local
        and run.options.device in (worker.device, device_type(worker.device))
        and run.pool in (None, worker.pool)
        and run.options.threads <= worker.testbed.threads
        and run.testbed in (None, worker.testbed.for_run(run.options))
    )


def next_job(
    session: Session, worker: WorkerRow, most_cases: int | None = None, but_run: int | None = None
) -> tuple[JobRow, RunRow] | None:
    with closing(jobs.waiting(session, worker.pool, most_cases)) as queued:
        able = ((job, run) for job, run in queued if run.id != but_run and serves(worker, run))
        return next(able, None)


def count_able_workers(session: Session, options: Options, pool: str | None) -> int:
    """Return how many workers could share such a run, or a guess while there is none."""
    run = RunRow(local=False, options=options, pool=pool)
    able = Counter((w.pool, str(w.testbed)) for w in workers.alive(session) if serves(w, run))
    return max(able.values(), default=LIKELY_WORKERS)
