"""The list of suspected regressions that no check has confirmed or refuted."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.history.placing import Placed, PlacedCase
from torchtrend.model.comparisons import Comparison
from torchtrend.store import results
from torchtrend.store.tables import RunRow, UnconfirmedRow
from torchtrend.tracking.observations import refutes
from torchtrend.tracking.regression_rules import Suspicion


def update(
    session: Session,
    run: RunRow,
    placed: Placed,
    suspicions: Sequence[tuple[PlacedCase, Suspicion]],
) -> list[tuple[PlacedCase, UnconfirmedRow]]:
    """Store and return a run's unsettled suspicions."""
    session.execute(delete(UnconfirmedRow).where(UnconfirmedRow.run_id == run.id))
    _drop_refuted(session, run, placed)
    unsettled = []
    for case, suspicion in suspicions:
        row = UnconfirmedRow(
            series_id=case.series_id,
            baseline_id=suspicion.older.id,
            candidate_id=suspicion.newer.id,
            kind=suspicion.kind,
            run_id=run.id,
            ratio=suspicion.ratio,
            blamed_op=suspicion.blamed_op and suspicion.blamed_op.removeprefix("aten::"),
            status=_status(suspicion),
        )
        key = row.series_id, row.baseline_id, row.candidate_id, row.kind
        if not suspicion.settled:
            unsettled.append((case, session.merge(row)))
        elif earlier := session.get(UnconfirmedRow, key):
            session.delete(earlier)
    session.flush()
    return unsettled


def _drop_refuted(session: Session, run: RunRow, placed: Placed) -> None:
    """Delete the earlier suspicions that this run refutes, as a check of their builds would."""
    earlier = select(UnconfirmedRow).where(UnconfirmedRow.run_id < run.id)
    if not (rows := session.scalars(earlier).all()):
        return
    comparisons: dict[tuple[int, int, int], Comparison] = {}
    for stored in results.comparisons(session, run.id):
        for comparison in (stored, stored.mirrored()):
            older, newer = (placed.builds[name].id for name in comparison.pair)
            comparisons[placed.cases[comparison.case].series_id, older, newer] = comparison
    for row in rows:
        check = comparisons.get((row.series_id, row.baseline_id, row.candidate_id))
        if check and refutes(check, row.kind, run.options.threshold_of(check.case)):
            session.delete(row)
    session.flush()


def _status(suspicion: Suspicion) -> str:
    if not suspicion.checks:
        return "It has had no check."
    last, checks = suspicion.checks[-1], formatting.count(len(suspicion.checks), "check")
    outcome = "was unsure" if last and last.comparison.ratio else "failed or was cancelled"
    return (
        f"Not settled by {checks}: the last {outcome}. Start another run of this case to settle it."
    )
