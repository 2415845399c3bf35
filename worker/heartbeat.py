"""Telling the database that a job is alive, and hearing that it has been cancelled."""

import logging
import threading
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from torchtrend.errors import Stopped
from torchtrend.store import jobs
from torchtrend.store.database import Database

BEAT_SECONDS = 1.0

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, database: Database, claim: jobs.Claim, stop: threading.Event) -> None:
        """`stop` is set by whoever wants the job back."""
        self._database, self._claim, self._stop = database, claim, stop
        self._progress: str | None = None
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()

    def pulse(self) -> None:
        if self._over.is_set() or self._stop.is_set():
            raise Stopped

    def progress(self, text: str) -> None:
        self._progress = text
        self.pulse()

    def _beat(self) -> None:
        while not self._over.wait(BEAT_SECONDS):
            try:
                with self._database.write() as session:
                    jobs.hold(session, self._claim, progress=self._progress)
            except Stopped:
                self._over.set()
            except SQLAlchemyError as error:
                log.warning("Job %d missed a heartbeat: %s", self._claim.job_id, error)
