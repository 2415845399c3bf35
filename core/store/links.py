"""Links, and the heat map's counts of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

from sqlalchemy import ColumnElement, Row, and_, func, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from torchtrend.model.builds import KnownBuild
from torchtrend.model.deltas import Mark, Tally
from torchtrend.model.links import Edge, Link
from torchtrend.model.metrics import Metric
from torchtrend.store import series
from torchtrend.store.tables import (
    ComparisonRow,
    LinkRow,
    RegressionRow,
    SeriesRow,
    TestbedRow,
    UnconfirmedRow,
)
from torchtrend.tracking.linking import Inbound

Level = Literal["family", "op", "case"]
Cells = dict[int, dict[int, Tally]]  # by build, then by the build that it is set against

MAX_LISTED_NAMES = 1000  # more are not worth sending to the database

_IS_ITS_COMPARISON = and_(
    ComparisonRow.job_id == LinkRow.job_id,
    ComparisonRow.case == SeriesRow.name_in_runs,
    ComparisonRow.baseline == LinkRow.baseline,
    ComparisonRow.candidate == LinkRow.candidate,
)
_WHOLE = (
    select(LinkRow.baseline_id, LinkRow.candidate_id, LinkRow.case, LinkRow.run_id)
    .add_columns(LinkRow.is_delta, LinkRow.mirrored, SeriesRow.revision, ComparisonRow.comparison)
    .join(SeriesRow, SeriesRow.id == LinkRow.series_id)
    .join(ComparisonRow, _IS_ITS_COMPARISON)
)


def lock(session: Session, testbed_id: int) -> None:
    """Wait for any other transaction that is changing the testbed's links."""
    query = select(TestbedRow.id).where(TestbedRow.id == testbed_id)
    session.execute(query.with_for_update(key_share=True))


def find(
    session: Session,
    testbed_id: int,
    cases: Collection[str],
    build_ids: Collection[int],
    but_run: int = 0,
) -> list[Link]:
    """Return the links of cases among builds. Their comparisons have the history's names."""
    query = _WHOLE.where(*_among(testbed_id, build_ids), _named(LinkRow.case, cases))
    query = query.where(LinkRow.run_id != but_run)
    wanted, builds = set(cases), series.builds(session)
    return [_link(row, builds) for row in session.connection().execute(query) if row.case in wanted]


def of_regressions(
    session: Session, table: type[RegressionRow | UnconfirmedRow], *where: ColumnElement[bool]
) -> dict[tuple[int, int, int], Link]:
    """Return, by a regression's series and builds, their link if that is from another run."""
    its_series, ends = aliased(SeriesRow), (table.baseline_id, table.candidate_id)
    query = _WHOLE.add_columns(table.series_id, table.baseline_id.label("old_id")).where(
        *(its_series.id == table.series_id, LinkRow.run_id != table.run_id),
        *(LinkRow.testbed_id == its_series.testbed_id, LinkRow.case == its_series.name),
        *(LinkRow.baseline_id.in_(ends), LinkRow.candidate_id.in_(ends), *where),
    )
    by_key, builds = {}, series.builds(session)
    for row in session.connection().execute(query):
        link = _link(row, builds).from_build(row.old_id)
        by_key[row.series_id, link.baseline_id, link.candidate_id] = link
    return by_key


def speeds(
    session: Session,
    testbed_id: int,
    cases: Collection[str],
    build_ids: Collection[int],
    series_id: int | None = None,
) -> dict[str, list[Edge]]:
    """Return each case's links in its leading metric, which needs no comparison to be read."""
    sizes = LinkRow.ratio, LinkRow.low, LinkRow.high, LinkRow.speed_mark
    query = select(LinkRow.case, LinkRow.baseline_id, LinkRow.candidate_id, *sizes)
    query = query.where(*_among(testbed_id, build_ids), _named(LinkRow.case, cases))
    query = query if series_id is None else query.where(LinkRow.series_id == series_id)
    by_case: dict[str, list[Edge]] = {name: [] for name in cases}
    for name, old, new, ratio, low, high, mark in session.connection().execute(query).all():
        if ratio and name in by_case:
            by_case[name].append(Edge.of_ratio((old, new), ratio, (low, high), mark))
    return by_case


def failures(
    session: Session, testbed_id: int, cases: Collection[str], build_ids: Collection[int]
) -> Counter[int]:
    """Return, by build, how many of the cases fail in it."""
    ends = LinkRow.baseline_id, LinkRow.candidate_id
    query = select(LinkRow.case, *ends, LinkRow.marks, LinkRow.mended)
    query = query.where(*_among(testbed_id, build_ids), LinkRow.marks.in_(["broken", "fails"]))
    failed = set()
    for name, old, new, mark, mended in session.execute(query):
        builds = [new] if mark == "broken" else [old] if mended else [old, new]
        failed |= {(name, build) for build in builds if name in cases}
    return Counter(build for _, build in failed)


def count_cases(
    session: Session, testbed_id: int, cases: Collection[str], build_ids: Collection[int]
) -> Counter[int]:
    """Return, by build, how many of the cases have a link to it."""
    query = select(LinkRow.case, LinkRow.baseline_id, LinkRow.candidate_id)
    rows = session.execute(query.where(*_among(testbed_id, build_ids), _named(LinkRow.case, cases)))
    linked = {(name, build) for name, *ends in rows if name in cases for build in ends}
    return Counter(build for _, build in linked)


def inbound(
    session: Session, testbed_id: int, cases: Collection[str], build_ids: Collection[int]
) -> dict[tuple[str, int], dict[int, tuple[Inbound, bool]]]:
    """Return the links into builds by case and build, then by baseline, and if each is a delta."""
    facts = LinkRow.baseline_id, LinkRow.run_id, LinkRow.series_id, LinkRow.mended
    query = select(LinkRow.case, LinkRow.candidate_id, LinkRow.is_delta, *facts)
    query = query.where(LinkRow.testbed_id == testbed_id, LinkRow.candidate_id.in_(build_ids))
    by_key: dict[tuple[str, int], dict[int, tuple[Inbound, bool]]] = defaultdict(dict)
    rows = session.connection().execute(query.where(_named(LinkRow.case, cases)))
    for name, build_id, is_delta, baseline_id, run_id, series_id, mended in rows:
        link = Inbound(baseline_id, run_id, series_id, mended)
        by_key[name, build_id][baseline_id] = link, is_delta
    return by_key


def runs_by_case(session: Session, testbed_id: int, build_ids: tuple[int, int]) -> dict[str, int]:
    """Return the run whose comparison stands for each case between two builds."""
    query = select(LinkRow.case, LinkRow.run_id).where(*_among(testbed_id, build_ids))
    return dict(session.connection().execute(query).all())


def baselines(session: Session, testbed_id: int, build_id: int) -> Sequence[Row[int, int, int]]:
    """Return the builds with links into one, each with its count of own cases and of all."""
    query = select(LinkRow.baseline_id, func.count().filter(LinkRow.own), func.count())
    query = query.where(LinkRow.testbed_id == testbed_id, LinkRow.candidate_id == build_id)
    return session.execute(query.group_by(LinkRow.baseline_id)).all()


def blamed(session: Session) -> dict[str, list[str]]:
    """Return, for each op that a slowdown is blamed on, the cases that have one."""
    query = select(LinkRow.blamed_op, LinkRow.case).where(LinkRow.blamed_op.is_not(None))
    by_op = defaultdict(list)
    for op, name in session.execute(query.distinct().order_by(LinkRow.case)):
        by_op[op or ""].append(name)
    return by_op


def tallies(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    level: Level,
    *,
    family: str | None = None,
    op: str | None = None,
) -> Iterator[tuple[str, bool, int, int, Tally]]:
    """Yield tallies of deltas, each after its row's name, `own`, its build and its baseline."""
    place = getattr(LinkRow, level), LinkRow.own, LinkRow.candidate_id, LinkRow.baseline_id
    keys = *place, LinkRow.marks, LinkRow.worse_in
    query = select(*keys, func.min(LinkRow.ratio), func.max(LinkRow.ratio), func.count())
    query = query.where(LinkRow.testbed_id == testbed_id, LinkRow.candidate_id.in_(build_ids))
    narrowed = [(LinkRow.family, family), (LinkRow.op, op)]
    query = query.where(*(column == value for column, value in narrowed if value is not None))
    rows = session.execute(query.where(LinkRow.is_delta).group_by(*keys))
    for name, own, build_id, baseline_id, text, worse_in, least, most, cases in rows:
        marks = cast(list[Mark], text.split())
        tally = Tally(
            cases, Counter(dict.fromkeys(marks, cases)), cast(set[Metric], set(worse_in.split()))
        )
        tally.slowest = most if most and "slower" in marks else 1.0
        tally.fastest = least if least and "faster" in marks else 1.0
        yield name, own, build_id, baseline_id, tally


def _link(row: Row[*tuple[Any, ...]], builds: Mapping[int, KnownBuild]) -> Link:
    stored = row.comparison.mirrored() if row.mirrored else row.comparison
    ends = old, new = row.baseline_id, row.candidate_id
    comparison = stored.renamed(builds[old].name, builds[new].name, row.case)
    return Link(*ends, row.run_id, row.revision, row.is_delta, comparison)


def _among(testbed_id: int, build_ids: Collection[int]) -> list[ColumnElement[bool]]:
    # With "+ 0", SQLite does not try every pair of builds in the index.
    ends = LinkRow.candidate_id, LinkRow.baseline_id + 0
    return [LinkRow.testbed_id == testbed_id, *(end.in_(build_ids) for end in ends)]


def _named(column: InstrumentedAttribute[str], names: Collection[str]) -> ColumnElement[bool]:
    """Return a condition that lets at least these names through."""
    return column.in_(names) if len(names) <= MAX_LISTED_NAMES else true()
