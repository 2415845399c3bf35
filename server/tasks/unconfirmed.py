"""The list of suspected regressions that no check has confirmed or refuted."""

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


def update(
    session: Session,
    run: RunRow,
    placed: Placed,
    suspicions: Sequence[tuple[Case, Suspicion]],
    *,
    final: bool,
) -> list[tuple[Case, Unconfirmed]]:
    """Store and return a run's unsettled suspicions. `final` means that no check will follow."""
    session.execute(delete(UnconfirmedRow).where(UnconfirmedRow.run_id == run.id))
    _drop_refuted(session, run, placed)
    unsettled, builds = [], series.builds(session)
    for case, suspicion in suspicions:
        row = UnconfirmedRow(
            series_id=placed.series[case.name],
            baseline_id=suspicion.older.id,
            candidate_id=suspicion.newer.id,
            kind=suspicion.kind,
            run_id=run.id,
            ratio=suspicion.ratio,
            status=_status(suspicion, final),
        )
        key = row.series_id, row.baseline_id, row.candidate_id, row.kind
        if not suspicion.settled:
            session.merge(row)
            suspect = triage.unconfirmed_from_row(
                row, case.name, placed.testbed_ids[case.name], builds
            )
            unsettled.append((case, suspect))
        elif earlier := session.get(UnconfirmedRow, key):
            session.delete(earlier)
    return unsettled


def _drop_refuted(session: Session, run: RunRow, placed: Placed) -> None:
    """Delete the earlier suspicions that this run refutes, as a check of their builds would."""
    earlier = select(UnconfirmedRow).where(UnconfirmedRow.run_id < run.id)
    if not (rows := session.scalars(earlier).all()):
        return
    comparisons: dict[tuple[int, int, int], Comparison] = {}
    for stored in results.comparisons(session, run.id):
        for comparison in (stored, mirrored(stored)):
            older, newer = (placed.builds[name].id for name in comparison.pair)
            comparisons[placed.series[comparison.case], older, newer] = comparison
    for row in rows:
        check = comparisons.get((row.series_id, row.baseline_id, row.candidate_id))
        if check and refutes(check, row.kind, run.options.threshold_of(check.case)):
            session.delete(row)
    session.flush()


def _status(suspicion: Suspicion, final: bool) -> str:
    if not suspicion.checks:
        return "It is waiting for its check."
    last, checks = suspicion.checks[-1], formatting.count(len(suspicion.checks), "check")
    outcome = "was unsure" if last and last.comparison.ratio else "failed or was cancelled"
    advice = "Start another run of this case to settle it" if final else "It is waiting for another"
    return f"Not settled by {checks}: the last {outcome}. {advice}."
