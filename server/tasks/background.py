"""Running the background tasks. Each has its own thread, so a slow task delays no other."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from sqlalchemy.exc import OperationalError

from torchtrend.runs import finish
from torchtrend.server.mail import send
from torchtrend.server.service import Service
from torchtrend.server.tasks import confirm, retention, stalls, sweeper, watching
from torchtrend.store import charts, runs

PAUSE_SECONDS = 2  # the longest that due work waits for its task

log = logging.getLogger(__name__)


@contextmanager
def running(service: Service) -> Iterator[None]:
    """Run the tasks until the context ends. Any number of servers may do so at once."""
    stop = threading.Event()
    tasks: list[Callable[[Service], None]] = [sweeper.sweep, chart_due, review_due]
    tasks += [stalls.report_stalls, watching.poll_due, retention.prune, *send.senders(service)]
    for task in tasks:
        pause = 600 if task is retention.prune else PAUSE_SECONDS
        threading.Thread(target=_repeat, args=(task, service, stop, pause), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def chart_due(service: Service) -> None:
    with service.database.read() as session:
        due = charts.uncharted(session)
    _process_runs(due, partial(finish.chart, service.database), "charting")


def review_due(service: Service) -> None:
    with service.database.read() as session:
        due = runs.to_review(session)
    _process_runs(due, partial(confirm.review, service), "review")


def _process_runs(run_ids: Iterable[int], process: Callable[[int], None], name: str) -> None:
    for run_id in run_ids:
        try:
            process(run_id)
        except Exception:
            log.exception("Run %d: its %s failed, and will be tried again", run_id, name)


def _repeat(
    task: Callable[[Service], None], service: Service, stop: threading.Event, pause_seconds: float
) -> None:
    while not stop.is_set():
        try:
            task(service)
        except OperationalError as error:
            log.warning("%s waits for the database: %s", task.__name__, error.orig)
        except Exception:
            log.exception("%s failed, and will be tried again", task.__name__)
        stop.wait(pause_seconds)
