"""Placings, deltas and findings."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, case, delete, func, select
from sqlalchemy.orm import Session, aliased

from torchtrend.model.deltas import Delta, Tally
from torchtrend.model.findings import FindingKind
from torchtrend.model.report import ACTIVE
from torchtrend.store.tables import (
    DeltaRow,
    EventRow,
    FindingRow,
    PlacingRow,
    RuleRow,
    RunRow,
    SeriesRow,
)

Level = Literal["family", "op", "case"]
_DELTA = DeltaRow.baseline_id, DeltaRow.mark, DeltaRow.ratio, DeltaRow.chained
_COUNTED = RunRow.state.in_(ACTIVE), RunRow.charted, RunRow.unreviewed, RunRow.pruned
_STAMP = select(
    func.count(RunRow.id),
    *(func.count().filter(condition) for condition in _COUNTED),
    select(func.count(EventRow.id)).scalar_subquery(),
    select(func.count(RuleRow.id)).scalar_subquery(),
)


class Meeting(NamedTuple):
    """A run that measured two builds, with its own names for them."""

    run_id: int
    cases: int
    pruned: bool
    baseline_id: int
    baseline: str
    candidate: str


def uncharted(session: Session) -> Sequence[int]:
    """Return the ids of the runs that have ended and are not yet charted, oldest first."""
    query = select(RunRow.id).where(~RunRow.charted, RunRow.state.not_in(ACTIVE))
    return session.scalars(query.order_by(RunRow.id)).all()


def stamp(session: Session) -> list[int]:
    """Return counts that change with triage, with rules, and with each step of any run's life."""
    return list(session.connection().execute(_STAMP).one())


def placed_builds(session: Session) -> dict[int, set[int]]:
    """Return the builds of each testbed, the testbed that was used last first."""
    newest, by_testbed = func.max(PlacingRow.run_id), defaultdict(set)
    query = select(PlacingRow.testbed_id, PlacingRow.build_id).order_by(newest.desc())
    for testbed_id, build_id in session.execute(query.group_by(*query.selected_columns)):
        by_testbed[testbed_id].add(build_id)
    return by_testbed


def testbed_of_run(session: Session, run_id: int) -> int | None:
    query = select(func.min(PlacingRow.testbed_id)).where(PlacingRow.run_id == run_id)
    return session.scalar(query)


def meetings(
    session: Session, testbed_id: int, baseline_ids: Collection[int], candidate_id: int
) -> list[Meeting]:
    """Return the runs that had one of the baselines and the candidate, the newest first."""
    old, new = PlacingRow, aliased(PlacingRow)
    query = select(RunRow.id, RunRow.cases, RunRow.pruned, old.build_id, old.name, new.name)
    query = query.join(old).where(old.testbed_id == testbed_id, old.build_id.in_(baseline_ids))
    query = query.join(new, (new.run_id == old.run_id) & (new.testbed_id == old.testbed_id))
    query = query.where(new.build_id == candidate_id).order_by(RunRow.id.desc())
    return [Meeting(*row) for row in session.execute(query)]


def deltas(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    only: Mapping[str, int] | None = None,
) -> dict[str, dict[int, Delta]]:
    """Return deltas by case, then build. `only` holds the wanted series by their cases' names."""
    query = select(DeltaRow.case, DeltaRow.build_id, *_DELTA).where(*_within(testbed_id, build_ids))
    if only is not None:
        query = query.where(DeltaRow.case.in_(only), DeltaRow.series_id.in_(only.values()))
    by_case: dict[str, dict[int, Delta]] = defaultdict(dict)
    for name, build_id, baseline_id, mark, ratio, chained in (
        session.connection().execute(query).all()
    ):
        by_case[name][build_id] = Delta(baseline_id, mark, ratio, chained)
    return by_case


def forget_delta(session: Session, testbed_id: int, build_id: int, name: str) -> None:
    session.execute(delete(DeltaRow).where(*_within(testbed_id, [build_id]), DeltaRow.case == name))


def tallies(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    level: Level,
    *,
    family: str | None = None,
    op: str | None = None,
) -> dict[str, dict[int, Tally]]:
    """Return tallies by the name of a family, op or case, then by build."""
    keys = getattr(DeltaRow, level), DeltaRow.build_id, DeltaRow.baseline_id, DeltaRow.mark
    furthest = case(
        (DeltaRow.mark == "faster", func.min(DeltaRow.ratio)), else_=func.max(DeltaRow.ratio)
    )
    query = select(*keys, furthest, func.count()).where(*_within(testbed_id, build_ids))
    narrowed = [(DeltaRow.family, family), (DeltaRow.op, op)]
    query = query.where(*(column == value for column, value in narrowed if value is not None))
    by_name: dict[str, dict[int, Tally]] = defaultdict(lambda: defaultdict(Tally))
    for name, build_id, baseline_id, mark, ratio, cases in session.execute(query.group_by(*keys)):
        by_name[name][build_id].add(Delta(baseline_id, mark, ratio), cases)
    return {name: dict(row) for name, row in by_name.items()}


def findings(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    series_ids: Collection[int] | None = None,
) -> Sequence[tuple[str, FindingKind, int, str, int, str | None, str | None]]:
    """Return case, kind, build, message, run, variant and code; older revisions first."""
    row = FindingRow
    details = row.message, row.run_id, row.variant, row.code
    query = select(SeriesRow.name, row.kind, row.build_id, *details).join(SeriesRow)
    query = query.where(SeriesRow.testbed_id == testbed_id, row.build_id.in_(build_ids))
    if series_ids is not None:
        query = query.where(row.series_id.in_(series_ids))
    return session.execute(query.order_by(row.series_id)).all()


def forget_findings(
    session: Session, testbed_id: int, build_ids: Collection[int], current: Mapping[str, int]
) -> None:
    """Delete the findings of these cases' other revisions. `current` holds series by case name."""
    query = select(SeriesRow.name, SeriesRow.id).join(FindingRow).distinct()
    with_findings = session.execute(query.where(SeriesRow.testbed_id == testbed_id))
    others = [id for name, id in with_findings if current.get(name, id) != id]
    stale = FindingRow.series_id.in_(others), FindingRow.build_id.in_(build_ids)
    session.execute(delete(FindingRow).where(*stale))


def _within(testbed_id: int, build_ids: Collection[int]) -> list[ColumnElement[bool]]:
    return [DeltaRow.testbed_id == testbed_id, DeltaRow.build_id.in_(build_ids)]
