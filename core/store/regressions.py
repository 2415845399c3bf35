"""Regressions and their history."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    JSON,
    Select,
    Text,
    case,
    cast,
    delete,
    exists,
    func,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.orm import Session, contains_eager, selectinload

from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import KINDS, Kind, kinds_under
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import Check, RegressionState, TrackedRegression
from torchtrend.store import rows
from torchtrend.store.tables import (
    EventRow,
    LinkRow,
    RegressionRow,
    SeriesRow,
    TestbedRow,
    UnconfirmedRow,
)

LOCK = "regressions"  # held while any regression is changed

_BY_KIND = case({kind: place for place, kind in enumerate(KINDS)}, value=RegressionRow.kind)
# The ratio that views give is that of the link, which for a program is the step's.
_LINKED_RATIO = select(LinkRow.ratio).where(
    *(LinkRow.testbed_id == SeriesRow.testbed_id, LinkRow.case == SeriesRow.name),
    LinkRow.baseline_id == RegressionRow.baseline_id,
    LinkRow.candidate_id == RegressionRow.candidate_id,
    *(RegressionRow.kind == "slower", LinkRow.speed_mark == "slower"),
    or_(~SeriesRow.own, type_coerce(SeriesRow.case, JSON)["program"].as_string().is_(None)),
)
_SIZE = func.coalesce(
    _LINKED_RATIO.correlate(RegressionRow, SeriesRow).scalar_subquery(), RegressionRow.ratio, 1
)
_UNUSED = case((RegressionRow.users.any(), 0), else_=1)  # by the team's own code
_BUILT_IN = case((SeriesRow.own, 0), else_=1)
_WORST_FIRST = _BUILT_IN, _BY_KIND, _UNUSED, _SIZE.desc(), RegressionRow.id
_SUSPECTED_OP = func.coalesce(SeriesRow.op, UnconfirmedRow.blamed_op, SeriesRow.workload)
SHARED_FIELDS = ("state", "released", "gradual", "recovering", "seen")  # in rows and in the model


@dataclass(frozen=True)
class Filter:
    """Which regressions are wanted. A field that is None or empty does not filter."""

    states: Collection[RegressionState] = ()
    kind: Kind | None = None
    op: str | None = None
    case: str | None = None  # a case's name, or its workload's
    device: str | None = None
    testbed_id: int | None = None
    min_ratio: float | None = None  # passes all that are not `slower`
    candidate_ids: Collection[int] | None = None
    cases: Collection[str] | None = None
    opened_by: int | None = None  # the run whose review opened it
    metric: Metric | None = None


def find(
    session: Session, wanted: Filter, limit: int | None, offset: int = 0
) -> Sequence[RegressionRow]:
    """Return regressions, the team's own first: by kind, by its use of their op, and by size."""
    query = _filtered(select(RegressionRow.id), wanted).order_by(*_WORST_FIRST)
    return _with_ids(session, session.scalars(query.limit(limit).offset(offset)).all())


def find_groups(
    session: Session, wanted: Filter, limit: int, offset: int
) -> Sequence[RegressionRow]:
    """Return all the regressions of a page of groups, the worst first."""
    return _with_ids(session, [id for ids in _groups(session, wanted, limit, offset) for id in ids])


def worst_of_groups(
    session: Session, wanted: Filter, limit: int, offset: int
) -> list[tuple[RegressionRow, list[RegressionState]]]:
    """Return each group's worst regression with the states of all, reading no other in full."""
    groups = _groups(session, wanted, limit, offset)
    group_of = {id: place for place, ids in enumerate(groups) for id in ids}
    query = select(RegressionRow.id, RegressionRow.state).join(SeriesRow)
    query = query.where(RegressionRow.id.in_(group_of))
    worst, states = dict[int, int](), defaultdict(list)
    for id, state in session.execute(query.order_by(*_WORST_FIRST)):
        states[worst.setdefault(group_of[id], id)].append(state)
    return [(row, states[row.id]) for row in _with_ids(session, list(states))]


def siblings(session: Session, of: RegressionRow) -> Sequence[int]:
    """Return the ids of the others of a regression's group that no build has fixed.

    Those that are closed count only if it is closed too.
    """
    row, wanted = RegressionRow, Filter(kind=of.kind, op=of.op, testbed_id=of.series.testbed_id)
    step = row.baseline_id == of.baseline_id, row.candidate_id == of.candidate_id
    query = _filtered(select(row.id), wanted).where(*step, row.fixed_in_id.is_(None))
    query = query if of.state == "fixed" else query.where(row.state != "fixed")
    return session.scalars(query.where(row.id != of.id).order_by(row.id)).all()


def subjects(session: Session) -> Sequence[tuple[str, str]]:
    """Return the cases with regressions, unconfirmed too, and the ops that those go under."""
    confirmed = select(SeriesRow.name, RegressionRow.op).join(SeriesRow)
    suspected = select(SeriesRow.name, _SUSPECTED_OP).select_from(UnconfirmedRow).join(SeriesRow)
    return session.execute(confirmed.union(suspected)).all()


def count_by_testbed(session: Session, wanted: Filter) -> dict[int, tuple[int, int]]:
    """Return each testbed's count of regressions in the team's own cases, and of all."""
    counts = func.count().filter(SeriesRow.own), func.count()
    query = _filtered(select(SeriesRow.testbed_id, *counts), wanted).group_by(SeriesRow.testbed_id)
    return {id: (own, count) for id, own, count in session.execute(query)}


def _groups(session: Session, wanted: Filter, limit: int, offset: int) -> list[list[int]]:
    row = RegressionRow
    keys = row.op, row.kind, row.baseline_id, row.candidate_id, SeriesRow.testbed_id
    query = _filtered(select(func.aggregate_strings(cast(row.id, Text), ",")), wanted)
    order = (
        func.min(_BUILT_IN),
        _BY_KIND,
        func.min(_UNUSED),
        func.max(_SIZE).desc(),
        func.min(row.id),
    )
    page = session.scalars(query.group_by(*keys).order_by(*order).limit(limit).offset(offset))
    return [[int(id) for id in ids.split(",")] for ids in page]


def count_by_state(session: Session, wanted: Filter) -> dict[RegressionState, int]:
    query = _filtered(select(RegressionRow.state, func.count()), wanted)
    return dict(session.execute(query.group_by(RegressionRow.state)).all())


def _filtered(query: Select[*tuple[Any, ...]], wanted: Filter) -> Select[*tuple[Any, ...]]:
    row = RegressionRow
    if wanted.op is not None:
        query = query.where(row.op == wanted.op.removeprefix("aten::"))
    if wanted.states:
        query = query.where(row.state.in_(wanted.states))
    if wanted.opened_by is not None:
        opened = select(EventRow.regression_id).filter_by(what="opened", run_id=wanted.opened_by)
        query = query.where(row.id.in_(opened))
    return _of_wanted_cases(query, row, wanted)


def _of_wanted_cases(
    query: Select[*tuple[Any, ...]], row: type[RegressionRow | UnconfirmedRow], wanted: Filter
) -> Select[*tuple[Any, ...]]:
    """Apply the filters that hold for unconfirmed regressions too."""
    query = query.select_from(row).join(SeriesRow, SeriesRow.id == row.series_id)
    query = query.join(SeriesRow.testbed)
    equal = [
        (row.kind, wanted.kind),
        (TestbedRow.device, wanted.device),
        (TestbedRow.id, wanted.testbed_id),
    ]
    query = query.where(*(column == value for column, value in equal if value is not None))
    if wanted.metric is not None:
        query = query.where(row.kind.in_(kinds_under(wanted.metric)))
    if wanted.case is not None:
        query = query.where(or_(SeriesRow.name == wanted.case, SeriesRow.workload == wanted.case))
    if wanted.cases is not None:
        query = query.where(SeriesRow.name.in_(wanted.cases))
    if wanted.min_ratio is not None:
        ratio = _SIZE if row is RegressionRow else row.ratio
        query = query.where(or_(row.kind != "slower", ratio >= wanted.min_ratio))
    if wanted.candidate_ids is not None:
        query = query.where(row.candidate_id.in_(wanted.candidate_ids))
    return query


def _with_ids(session: Session, ids: Sequence[int]) -> Sequence[RegressionRow]:
    """Read these regressions in full, which is done only for a page that has been chosen."""
    series = contains_eager(RegressionRow.series).defer(SeriesRow.case)
    query = select(RegressionRow).join(RegressionRow.series).where(RegressionRow.id.in_(ids))
    query = query.options(series.selectinload(SeriesRow.testbed), selectinload(RegressionRow.users))
    return session.scalars(query.order_by(*_WORST_FIRST)).all()


def get(session: Session, regression_id: int, *, lock: bool = False) -> RegressionRow:
    return rows.with_id(session, RegressionRow, "regression", regression_id, lock=lock)


def history(session: Session, regression_id: int) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.regression_id == regression_id)
    return session.scalars(query.order_by(EventRow.id)).all()


def cite(session: Session, run_id: int) -> bool:
    """True if the run is the evidence of any regression."""
    return bool(session.scalar(select(exists().where(RegressionRow.run_id == run_id))))


def cited_from(session: Session, run_ids: Collection[int]) -> list[RegressionRow]:
    """Return the regressions whose evidence is in one of these runs, oldest first."""
    return [row for row in rows.list_all(session, RegressionRow) if row.run_id in run_ids]


def close_dropped(session: Session, build_ids: Collection[int], why: str) -> int:
    """Close the regressions of commits that their branch has lost, and return how many.

    One that only such a commit had fixed is open again.
    """
    row = RegressionRow
    session.execute(delete(UnconfirmedRow).where(UnconfirmedRow.candidate_id.in_(build_ids)))
    is_lost = row.candidate_id.in_(build_ids)
    for regression in session.scalars(select(row).where(row.fixed_in_id.in_(build_ids), ~is_lost)):
        regression.state, regression.fixed_in_id = "open", None
        text = f"{why}, and no longer has the commit that fixed it."
        session.add(EventRow(regression_id=regression.id, what="reopened", text=text))
    unfixed = select(row).where(is_lost, row.state != "fixed")
    for regression in (closed := session.scalars(unfixed).all()):
        regression.state = "fixed"
        text = f"{why}, and no longer has the commit that it came with."
        session.add(EventRow(regression_id=regression.id, what="fixed", text=text))
    return len(closed)


def last_event(session: Session) -> int:
    return session.scalar(select(func.max(EventRow.id))) or 0


def tracked(
    session: Session, testbed_id: int, builds: Mapping[int, KnownBuild]
) -> dict[str, list[TrackedRegression]]:
    """Return a testbed's regressions by case name, in all revisions, oldest first."""
    query = select(RegressionRow, SeriesRow.name, SeriesRow.revision).join(SeriesRow)
    query = query.where(SeriesRow.testbed_id == testbed_id).order_by(RegressionRow.id)
    by_case = defaultdict(list)
    for row, case_name, revision in session.execute(query):
        by_case[case_name].append(
            TrackedRegression(
                revision=revision,
                kind=row.kind,
                baseline=builds[row.baseline_id],
                candidate=builds[row.candidate_id],
                evidence=Check(row.run_id, row.comparison),
                fixed_in=builds[row.fixed_in_id] if row.fixed_in_id else None,
                **{name: getattr(row, name) for name in ("id", *SHARED_FIELDS)},
            )
        )
    return by_case


def save(
    session: Session, regression: TrackedRegression, series_id: int, of: Case
) -> RegressionRow:
    """Store a regression, and give a new one its id. One of another revision keeps its series."""
    row = get(session, regression.id) if regression.id else RegressionRow(kind=regression.kind)
    if regression.revision in (None, of.revision):
        row.series_id = series_id
    comparison = regression.evidence.comparison
    change = regression.change if regression.kind != "slower" else None
    blamed = comparison.blamed_op if not change or METRICS[change.metric].is_speed else None
    row.op = of.op or (blamed or of.workload).removeprefix("aten::")
    row.baseline_id, row.candidate_id = regression.baseline.id, regression.candidate.id
    row.fixed_in_id = regression.fixed_in.id if regression.fixed_in else None
    row.run_id, row.comparison = regression.evidence.run, comparison
    row.ratio = change.added if change else comparison.ratio
    for name in SHARED_FIELDS:
        setattr(row, name, getattr(regression, name))
    regression.id = rows.add(session, row).id
    return row


def unconfirmed(
    session: Session, wanted: Filter, run_id: int | None, limit: int, offset: int
) -> Sequence[tuple[UnconfirmedRow, SeriesRow, int]]:
    """Return the worst first, each with its series and the count of all. They count as open."""
    row = UnconfirmedRow
    if wanted.states and "open" not in wanted.states:
        return []
    query = _of_wanted_cases(select(row, SeriesRow, func.count().over()), row, wanted)
    equal = [(_SUSPECTED_OP, wanted.op and wanted.op.removeprefix("aten::")), (row.run_id, run_id)]
    query = query.where(*(column == value for column, value in equal if value is not None))
    order = _BUILT_IN, row.ratio.desc().nulls_first(), SeriesRow.name, row.candidate_id
    return session.execute(query.order_by(*order).limit(limit).offset(offset)).all()
