"""Reading unconfirmed regressions, each with what its checks are doing now."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from torchtrend.model.regressions import Unconfirmed
from torchtrend.store import links, regressions, runs, series
from torchtrend.store.database import Database
from torchtrend.store.regressions import Filter
from torchtrend.store.tables import RunRow, SeriesRow, UnconfirmedRow

CHECK_STATES = {
    "queued": "It is waiting for its check, run {id}.",
    "running": "Its check, run {id}, has begun.",
}
ENDED = "Its check, run {id}, has ended. It is judged once no check of run {run} is left."


def find(
    database: Database, filters: Filter, limit: int, offset: int = 0, *, run_id: int | None = None
) -> tuple[list[Unconfirmed], int]:
    """Return a page of the unconfirmed regressions, and how many there are in all."""
    with database.read() as session:
        rows = regressions.unconfirmed(session, filters, run_id, limit, offset)
        return from_rows(session, [(row, of) for row, of, _ in rows]), rows[0][-1] if rows else 0


def from_rows(
    session: Session, rows: Sequence[tuple[UnconfirmedRow, SeriesRow]]
) -> list[Unconfirmed]:
    builds, are_these = (
        series.builds(session),
        UnconfirmedRow.series_id.in_({of.id for _, of in rows}),
    )
    other_links = links.of_regressions(session, UnconfirmedRow, are_these)
    unreviewed = (id for id in {row.run_id for row, _ in rows} if runs.get(session, id).unreviewed)
    checks = {id: runs.checks(session, id) for id in unreviewed}
    suspects = []
    for row, of in rows:
        link = other_links.get((row.series_id, row.baseline_id, row.candidate_id))
        shown = link.comparison if link and row.ratio and link.comparison.shows(row.kind) else row
        suspects.append(
            Unconfirmed(
                case=of.name,
                kind=row.kind,
                baseline=builds[row.baseline_id].name,
                candidate=builds[row.candidate_id].name,
                ratio=shown.ratio,
                status=_status(row, of.name_in_runs, checks.get(row.run_id, ())),
                testbed_id=of.testbed_id,
                run=row.run_id,
                branch=builds[row.candidate_id].request.branch,
                blamed_ops=[row.blamed_op] if row.blamed_op else [],
            )
        )
    return suspects


def _status(row: UnconfirmedRow, case: str, checks: Sequence[RunRow]) -> str:
    """Return the state of the last check while the review goes on, and else what they came to."""
    pair = [row.baseline_id, row.candidate_id]
    own = [check for check in checks if check.checked == pair and case in check.selectors]
    if not own:
        return row.status
    last = max(own, key=lambda check: check.id)
    return CHECK_STATES.get(last.state, ENDED).format(id=last.id, run=row.run_id)
