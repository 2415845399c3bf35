"""Keeping the list of what runs showed and no check has settled."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.history.ingest import Placed
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import Unconfirmed
from torchtrend.server.services import triage
from torchtrend.stats.comparisons import mirrored
from torchtrend.store import results, series
from torchtrend.store.tables import RunRow, UnconfirmedRow
from torchtrend.tracking.observations import refutes
from torchtrend.tracking.regression_rules import Suspicion


def record(
    session: Session,
    run: RunRow,
    placed: Placed,
    suspicions: Sequence[tuple[Case, Suspicion]],
    *,
    final: bool,
) -> list[tuple[Case, Unconfirmed]]:
    """Returns those that are still unsettled. `final` says that no more checks will follow."""
    session.execute(delete(UnconfirmedRow).where(UnconfirmedRow.run_id == run.id))
    _drop_refuted(session, run, placed)
    unsettled, known = [], series.builds(session)
    for case, one in suspicions:
        row = UnconfirmedRow(
            series_id=placed.series[case.name],
            baseline_id=one.older.id,
            candidate_id=one.newer.id,
            kind=one.kind,
            run_id=run.id,
            ratio=one.ratio,
            status=_status(one, final),
        )
        key = row.series_id, row.baseline_id, row.candidate_id, row.kind
        if not one.settled:
            session.merge(row)
            unsettled.append((case, triage.suspicion(row, case.name, placed.testbed_id, known)))
        elif earlier := session.get(UnconfirmedRow, key):
            session.delete(earlier)
    return unsettled


def _drop_refuted(session: Session, run: RunRow, placed: Placed) -> None:
    """A later run of the same two builds is as good as a check for that."""
    earlier = select(UnconfirmedRow).where(UnconfirmedRow.run_id < run.id)
    if not (rows := session.scalars(earlier).all()):
        return
    compared: dict[tuple[int, int, int], Comparison] = {}
    for found in results.comparisons(session, run.id):
        for one in (found, mirrored(found)):
            ids = placed.builds[one.baseline].id, placed.builds[one.candidate].id
            compared[placed.series[one.case], *ids] = one
    for row in rows:
        again = compared.get((row.series_id, row.baseline_id, row.candidate_id))
        if again and refutes(again, row.kind, run.options.threshold_of(again.case)):
            session.delete(row)
    session.flush()


def _status(suspicion: Suspicion, final: bool) -> str:
    if not suspicion.checks:
        return "It is waiting for its check."
    last, tried = suspicion.checks[-1], formatting.count(len(suspicion.checks), "check")
    how = "was unsure" if last and last.comparison.ratio else "failed or was cancelled"
    then = "Start another run of this case to settle it" if final else "It is waiting for another"
    return f"Not settled by {tried}: the last {how}. {then}."
