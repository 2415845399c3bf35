"""Regressions and their history."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Text, case, cast, func, or_, select
from sqlalchemy.orm import Session, joinedload

from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.regressions import Check, Kind, RegressionState, TrackedRegression
from torchtrend.store import rows
from torchtrend.store.tables import EventRow, RegressionRow, SeriesRow, TestbedRow, UnconfirmedRow

_BY_KIND = case({"broken": 0, "differs": 1}, value=RegressionRow.kind, else_=2)
_SIZE = func.coalesce(RegressionRow.ratio, 1)
_WORST_FIRST = _BY_KIND, _SIZE.desc(), RegressionRow.id


@dataclass(frozen=True)
class Filter:
    """What is None, or empty, does not filter."""

    states: Collection[RegressionState] = ()
    kind: Kind | None = None
    op: str | None = None
    case: str | None = None  # a case's name, or its workload's
    device: str | None = None
    testbed_id: int | None = None
    min_ratio: float | None = None  # passes all that are not `slower`
    candidate_ids: Collection[int] | None = None
    cases: Collection[str] | None = None
    check_ids: Collection[int] | None = None  # one of these runs is its evidence
    words: Collection[str] = ()  # each is part of the op's name or of the case's


def find(
    session: Session, wanted: Filter, limit: int | None, offset: int = 0
) -> Sequence[RegressionRow]:
    """The worst first: what fails, what differs, and then by ratio."""
    query = _filtered(select(RegressionRow.id), wanted).order_by(*_WORST_FIRST)
    return _with_ids(session, session.scalars(query.limit(limit).offset(offset)).all())


def find_groups(
    session: Session, wanted: Filter, limit: int, offset: int
) -> Sequence[RegressionRow]:
    """All of those that belong to a page of the groups, in the same order."""
    row = RegressionRow
    keys = row.op, row.kind, row.baseline_id, row.candidate_id, SeriesRow.testbed_id
    query = _filtered(select(func.aggregate_strings(cast(row.id, Text), ",")), wanted)
    order = _BY_KIND, func.max(_SIZE).desc(), func.min(row.id)
    page = session.scalars(query.group_by(*keys).order_by(*order).limit(limit).offset(offset))
    return _with_ids(session, [int(id) for ids in page for id in ids.split(",")])


def count_by_state(session: Session, wanted: Filter) -> dict[RegressionState, int]:
    query = _filtered(select(RegressionRow.state, func.count()), wanted)
    return dict(session.execute(query.group_by(RegressionRow.state)).all())


def _filtered(query: Select[*tuple[Any, ...]], wanted: Filter) -> Select[*tuple[Any, ...]]:
    row = RegressionRow
    query = query.select_from(row).join(row.series).join(SeriesRow.testbed)
    equal = [
        (row.kind, wanted.kind),
        (row.op, wanted.op),
        (TestbedRow.device, wanted.device),
        (TestbedRow.id, wanted.testbed_id),
    ]
    query = query.where(*(column == value for column, value in equal if value is not None))
    if wanted.states:
        query = query.where(row.state.in_(wanted.states))
    if wanted.case is not None:
        query = query.where(or_(SeriesRow.name == wanted.case, SeriesRow.workload == wanted.case))
    if wanted.cases is not None:
        query = query.where(SeriesRow.name.in_(wanted.cases))
    for word in wanted.words:
        names = row.op, SeriesRow.name
        query = query.where(or_(*(name.icontains(word, autoescape=True) for name in names)))
    if wanted.min_ratio is not None:
        query = query.where(or_(row.kind != "slower", row.ratio >= wanted.min_ratio))
    if wanted.candidate_ids is not None:
        query = query.where(row.candidate_id.in_(wanted.candidate_ids))
    if wanted.check_ids is not None:
        query = query.where(row.run_id.in_(wanted.check_ids))
    return query


def _with_ids(session: Session, ids: Sequence[int]) -> Sequence[RegressionRow]:
    """Documents are read only for the page, once it has been chosen."""
    its_series = (
        joinedload(RegressionRow.series).defer(SeriesRow.case).selectinload(SeriesRow.testbed)
    )
    query = select(RegressionRow).where(RegressionRow.id.in_(ids)).options(its_series)
    return session.scalars(query.order_by(*_WORST_FIRST)).all()


def get(session: Session, regression_id: int, *, lock: bool = False) -> RegressionRow:
    return rows.with_id(session, RegressionRow, "regression", regression_id, lock=lock)


def history(session: Session, regression_id: int) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.regression_id == regression_id)
    return session.scalars(query.order_by(EventRow.id)).all()


def tracked(
    session: Session, testbed_id: int, builds: Mapping[int, KnownBuild]
) -> dict[int, list[TrackedRegression]]:
    """By series, oldest first."""
    query = select(RegressionRow).join(SeriesRow).where(SeriesRow.testbed_id == testbed_id)
    found = defaultdict(list)
    for row in session.scalars(query.order_by(RegressionRow.id)):
        found[row.series_id].append(
            TrackedRegression(
                kind=row.kind,
                baseline=builds[row.baseline_id],
                candidate=builds[row.candidate_id],
                evidence=Check(row.run_id, row.comparison),
                fixed_in=builds[row.fixed_in_id] if row.fixed_in_id else None,
                **{name: getattr(row, name) for name in ("id", *_AS_THEY_ARE)},
            )
        )
    return found


def save(
    session: Session, regression: TrackedRegression, series_id: int, of: Case
) -> RegressionRow:
    """Gives a new regression its id."""
    row = (
        get(session, regression.id)
        if regression.id
        else RegressionRow(series_id=series_id, kind=regression.kind)
    )
    found = regression.evidence.comparison
    blamed = [op.op for op in found.ops[:1] if (found.cause or "").startswith(op.op)]
    row.op = of.op or next((op.removeprefix("aten::") for op in blamed), of.workload)
    row.baseline_id, row.candidate_id = regression.baseline.id, regression.candidate.id
    row.fixed_in_id = regression.fixed_in.id if regression.fixed_in else None
    row.run_id, row.comparison, row.ratio = regression.evidence.run, found, found.ratio
    for name in _AS_THEY_ARE:
        setattr(row, name, getattr(regression, name))
    regression.id = rows.add(session, row).id
    return row


_AS_THEY_ARE = ("state", "released", "gradual", "recovering", "seen")


def unconfirmed(
    session: Session, testbed_id: int | None, run_id: int | None
) -> Sequence[tuple[UnconfirmedRow, str, int]]:
    """The worst first, each with its case's name and its testbed."""
    row = UnconfirmedRow
    query = select(row, SeriesRow.name, SeriesRow.testbed_id).join(SeriesRow)
    equal = [(SeriesRow.testbed_id, testbed_id), (row.run_id, run_id)]
    query = query.where(*(column == value for column, value in equal if value is not None))
    order = row.ratio.desc().nulls_first(), SeriesRow.name, row.candidate_id
    return session.execute(query.order_by(*order)).all()
