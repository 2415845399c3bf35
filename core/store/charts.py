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
    """Runs that have ended, oldest first."""
    query = select(RunRow.id).where(~RunRow.charted, RunRow.state.not_in(ACTIVE))
    return session.scalars(query.order_by(RunRow.id)).all()


def stamp(session: Session) -> list[int]:
    """Changes with triage, rules, and each run that is added, ended, charted, reviewed, pruned."""
    return list(session.connection().execute(_STAMP).one())


def placed_builds(session: Session) -> dict[int, set[int]]:
    """By testbed, the one that was used last coming first."""
    newest, found = func.max(PlacingRow.run_id), defaultdict(set)
    query = select(PlacingRow.testbed_id, PlacingRow.build_id).order_by(newest.desc())
    for testbed_id, build_id in session.execute(query.group_by(*query.selected_columns)):
        found[testbed_id].add(build_id)
    return found


def testbed_of_run(session: Session, run_id: int) -> int | None:
    return session.scalar(select(PlacingRow.testbed_id).where(PlacingRow.run_id == run_id).limit(1))


def meetings(
    session: Session, testbed_id: int, baseline_ids: Collection[int], candidate_id: int
) -> list[Meeting]:
    """The newest first."""
    one, other = PlacingRow, aliased(PlacingRow)
    query = select(RunRow.id, RunRow.cases, RunRow.pruned, one.build_id, one.name, other.name)
    query = query.join(one).where(one.testbed_id == testbed_id, one.build_id.in_(baseline_ids))
    query = query.join(other, (other.run_id == one.run_id) & (other.testbed_id == one.testbed_id))
    query = query.where(other.build_id == candidate_id).order_by(RunRow.id.desc())
    return [Meeting(*row) for row in session.execute(query)]


def deltas(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    only: Mapping[str, int] | None = None,
) -> dict[str, dict[int, Delta]]:
    """By case, then build. `only` holds the series that are wanted, by their cases' names."""
    query = select(DeltaRow.case, DeltaRow.build_id, *_DELTA).where(*_within(testbed_id, build_ids))
    if only is not None:
        query = query.where(DeltaRow.case.in_(only), DeltaRow.series_id.in_(only.values()))
    found: dict[str, dict[int, Delta]] = defaultdict(dict)
    for name, build_id, baseline_id, mark, ratio, chained in (
        session.connection().execute(query).all()
    ):
        found[name][build_id] = Delta(baseline_id, mark, ratio, chained)
    return found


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
    """By the name of a family, op or case, then by build."""
    keys = getattr(DeltaRow, level), DeltaRow.build_id, DeltaRow.baseline_id, DeltaRow.mark
    furthest = case(
        (DeltaRow.mark == "faster", func.min(DeltaRow.ratio)), else_=func.max(DeltaRow.ratio)
    )
    query = select(*keys, furthest, func.count()).where(*_within(testbed_id, build_ids))
    narrowed = [(DeltaRow.family, family), (DeltaRow.op, op)]
    query = query.where(*(column == value for column, value in narrowed if value is not None))
    found: dict[str, dict[int, Tally]] = defaultdict(lambda: defaultdict(Tally))
    for name, build_id, baseline_id, mark, ratio, cases in session.execute(query.group_by(*keys)):
        found[name][build_id].add(Delta(baseline_id, mark, ratio), cases)
    return {name: dict(row) for name, row in found.items()}


def findings(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    series_ids: Collection[int] | None = None,
) -> Sequence[tuple[str, FindingKind, int, str, int, str | None, str | None]]:
    """Case, kind, build, message, run, variant and code; a case's older revisions first."""
    row = FindingRow
    told = row.message, row.run_id, row.variant, row.code
    query = select(SeriesRow.name, row.kind, row.build_id, *told).join(SeriesRow)
    query = query.where(SeriesRow.testbed_id == testbed_id, row.build_id.in_(build_ids))
    if series_ids is not None:
        query = query.where(row.series_id.in_(series_ids))
    return session.execute(query.order_by(row.series_id)).all()


def forget_findings(
    session: Session, testbed_id: int, build_ids: Collection[int], current: Mapping[str, int]
) -> None:
    """Those of other revisions of these cases. `current` holds series by their cases' names."""
    query = select(SeriesRow.name, SeriesRow.id).join(FindingRow).distinct()
    found = session.execute(query.where(SeriesRow.testbed_id == testbed_id))
    others = [id for name, id in found if current.get(name, id) != id]
    stale = FindingRow.series_id.in_(others), FindingRow.build_id.in_(build_ids)
    session.execute(delete(FindingRow).where(*stale))


def _within(testbed_id: int, build_ids: Collection[int]) -> list[ColumnElement[bool]]:
    return [DeltaRow.testbed_id == testbed_id, DeltaRow.build_id.in_(build_ids)]
