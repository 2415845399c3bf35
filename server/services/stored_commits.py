"""The commits within a run's span, for a review that bisects them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import KnownBuild
from torchtrend.runs.commits import CommitBuilds, log_of
from torchtrend.server.service import Service
from torchtrend.store import results, series
from torchtrend.store.tables import RunRow
from torchtrend.tracking.observations import Span


class StoredCommits:
    """Reads the server's clone only once it is asked, and stores each build that it gives."""

    def __init__(self, service: Service, run: RunRow) -> None:
        self._service, self._run = service, run

    def between(self, span: Span) -> Sequence[str]:
        """Return no commits if the clone cannot tell them. The regression then names a range."""
        assert span.older.commit and span.newer.commit
        with suppress(TorchtrendError):
            return self._builds.log.between(span.older.commit.sha, span.newer.commit.sha)
        return []

    def build(self, sha: str) -> KnownBuild:
        build = self._builds.build(sha)
        with self._service.database.write() as session:
            return series.record_build(session, build, build.version or "", None)

    @cached_property
    def _builds(self) -> CommitBuilds:
        run = self._run
        assert run.branch
        with self._service.database.read() as session:
            cases = [case for _, case in results.cases(session, run.id)]
            known = series.builds(session).values()
        log = log_of(cases, run.branch.name)
        return CommitBuilds(self._service.settings, log, run.options.device_type, known)
