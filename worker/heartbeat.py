"""A job's connection to the database: its heartbeat, its log, and writes that outlast a restart."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

from sqlalchemy.exc import DBAPIError, InternalError, OperationalError
from sqlalchemy.orm import Session

from torchtrend.errors import DiskFullError, Stopped, is_disk_full
from torchtrend.settings import Settings
from torchtrend.store import jobs
from torchtrend.store.columns import now
from torchtrend.store.database import Database
from torchtrend.worker import awake
from torchtrend.worker.progress import Sparingly

BEAT_SECONDS = 1.0
RETRY_SECONDS = 600  # for a database that is down; then the job is left to the sweeper
SUSPENDED_SECONDS = 24 * 3600  # for which a command that was stopped by Ctrl-Z keeps its job

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(
        self, settings: Settings, database: Database, claim: jobs.Claim, stop: threading.Event
    ) -> None:
        """Whoever wants the job back sets `stop`."""
        self._database, self._claim, self._stop = database, claim, stop
        self.secrets = settings.secrets()  # the job adds its own, once it has found its cases
        self.log = claim.log
        self._status: dict[str, object] = {"progress": None, "expected_at": None}
        self._note_sparingly = Sparingly(self.note)
        self._ended = threading.Event()
        self._writing = threading.Lock()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()

    def raise_if_cancelled(self) -> None:
        if self._ended.is_set() or self._stop.is_set():
            raise Stopped

    def progress(self, text: str) -> None:
        self._status["progress"] = text
        self._note_sparingly(text)
        self.raise_if_cancelled()

    def expect_seconds(self, seconds: float) -> None:
        self._status["expected_at"] = now() + timedelta(seconds=seconds)

    def note(self, text: str, level: int = logging.INFO) -> None:
        text = self.secrets.mask(text)
        log.log(level, "Run %d, job %d: %s", self._claim.run_id, self._claim.job_id, text)
        self.log = jobs.log_line(self.log, text)

    def write(self, change: Callable[[Session], object], *, brief: bool = True) -> None:
        """Commit a change. It is retried while the database is down, so it must be repeatable."""
        deadline = awake.monotonic() + RETRY_SECONDS
        while True:
            try:
                with self._writing, self._database.write(brief=brief) as session:
                    change(session)
                return
            except (OperationalError, InternalError) as error:
                # A database server has an operator who can make room. A local file has none.
                if is_disk_full(error) and self._database.url.get_backend_name() == "sqlite":
                    raise DiskFullError from None
                self._note_sparingly(f"The database does not answer: {error.orig}")
                if self._stop.wait(BEAT_SECONDS) or awake.monotonic() > deadline:
                    raise Stopped from None

    @contextmanager
    def suspendable(self) -> Iterator[None]:
        """Make Ctrl-Z stop the process between two writes, and tell servers that it is alive."""
        if threading.current_thread() is not threading.main_thread():  # which alone gets signals
            yield
            return
        # In another thread, because the signal may interrupt this one in the middle of a write.
        before = signal.signal(
            signal.SIGTSTP, lambda *_: threading.Thread(target=self._suspend, daemon=True).start()
        )
        try:
            yield
        finally:
            signal.signal(signal.SIGTSTP, before)

    def _suspend(self) -> None:
        with self._writing:
            with suppress(Stopped, DBAPIError), self._database.write(brief=True) as session:
                jobs.excuse(session, self._claim, SUSPENDED_SECONDS)
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

    def _beat(self) -> None:
        written = self.log
        while not self._ended.wait(BEAT_SECONDS):
            latest = self.log
            fields = self._status | ({"log": latest} if latest != written else {})
            try:
                with self._writing, self._database.write(brief=True) as session:
                    jobs.hold(session, self._claim, **fields)
                written = latest
            except Stopped:
                self._ended.set()
            except DBAPIError as error:
                self._note_sparingly(f"Missed a heartbeat: {error.orig}")
