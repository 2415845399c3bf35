"""Builds, testbeds and series across runs, with their readings."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from sqlalchemy import ColumnElement, exists, func, or_, select
from sqlalchemy.orm import Session, joinedload

from torchtrend.model.builds import Build, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.commits import Branch
from torchtrend.model.options import Options
from torchtrend.model.testbeds import Testbed
from torchtrend.model.trends import Reading
from torchtrend.store import rows
from torchtrend.store.tables import BuildRow, ReadingRow, RunRow, SeriesRow, TestbedRow

NAMES_LOCK = crc32(b"torchtrend names")
_BUILDS_STAMP = select(func.count(BuildRow.id), func.sum(BuildRow.id).filter(BuildRow.dropped))
_SERIES = select(func.count(SeriesRow.id))


class Stored(NamedTuple):
    run_id: int
    reading: Reading


def record_build(session: Session, build: Build, version: str, git: str | None) -> KnownBuild:
    """Store a build if it is new. An interpreter's path counts, as it may hold local edits."""
    key = _key(version, git, build.alias, build.interpreter, *build.settings.identity)
    if commit := build.commit:  # which a bisection names before it has been measured
        key = _key(commit.branch.project, commit.branch.name, commit.sha, build.version)
    query = select(BuildRow).where(BuildRow.key == key)
    if (row := session.scalar(query)) is None:
        plain, changed = build.version or build.alias or version, build.settings.shown
        name = f"{plain} with {' '.join(changed.values())}" if changed else plain
        request = replace(build, name=commit.short if commit else name)
        new = {"key": key, "version": version, "git": git, "request": request}
        rows.add_missing(session, BuildRow, [new])
        row = session.scalars(query).one()
    return _known(row)


def mark_dropped(session: Session, branch: Branch, shas: Collection[str]) -> list[int]:
    """Note which of a branch's builds are no longer among its commits. Return the newly lost."""
    lost = []
    for row in rows.list_all(session, BuildRow):
        if (commit := row.request.commit) and commit.branch == branch:
            lost += [] if row.dropped or commit.sha in shas else [row.id]
            row.dropped = commit.sha not in shas
    return lost


def record_testbed(
    session: Session, testbed: Testbed, options: Options, branch: Branch | None = None
) -> int:
    parts = [*vars(testbed).values(), branch and (branch.project, branch.name)]
    key = _key(options.device_type, options.hold_heap, *filter(None, parts))
    query = select(TestbedRow.id).where(TestbedRow.key == key)
    if session.scalar(query) is None:
        new = {"device": options.device_type, "hold_heap": options.hold_heap, "testbed": testbed}
        rows.add_missing(session, TestbedRow, [{"key": key, "branch": branch, **new}])
    return session.scalars(query).one()


def record_series(session: Session, testbed_id: int, cases: Mapping[str, Case]) -> dict[str, int]:
    """Store the series that are new, and return the ids of all. Keys are a run's names."""
    query = select(SeriesRow.name, SeriesRow.revision, SeriesRow.id)
    query = query.where(SeriesRow.testbed_id == testbed_id)
    known = {(name, revision) for name, revision, _ in session.execute(query)}
    columns = ("name", "revision", "workload", "op", "family")
    new = [
        {"testbed_id": testbed_id, "case": case, "name_in_runs": name, "own": not case.built_in}
        | {column: getattr(case, column) for column in columns}
        for name, case in sorted(cases.items())
        if (case.name, case.revision) not in known
    ]
    rows.add_missing(session, SeriesRow, new)
    ids = {(name, revision): id for name, revision, id in session.execute(query)}
    return {name: ids[case.name, case.revision] for name, case in cases.items()}


def lock_names(session: Session) -> None:
    """Wait for any other transaction that is naming programs. SQLite has one writer anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(NAMES_LOCK)))


def last_revisions(session: Session, testbed_id: int) -> dict[str, str]:
    """Return the revision that was measured last, of each case that has been edited."""
    on_testbed = SeriesRow.testbed_id == testbed_id
    edited = select(SeriesRow.name).where(on_testbed).group_by(SeriesRow.name)
    query = select(SeriesRow.name, SeriesRow.revision).join(ReadingRow)
    query = query.where(on_testbed, SeriesRow.name.in_(edited.having(func.count() > 1)))
    query = query.join(RunRow).group_by(SeriesRow.name, SeriesRow.revision)
    order = func.max(RunRow.created_at), func.max(RunRow.id)
    return dict(session.execute(query.order_by(*order)).all())


def namesakes(session: Session, names_in_runs: Collection[str]) -> dict[str, list[Case]]:
    """Return the cases of the series that runs know by these names, oldest first."""
    query = select(SeriesRow.name_in_runs, SeriesRow.case).order_by(SeriesRow.id)
    by_name = defaultdict(list)
    for name, case in session.execute(query.where(SeriesRow.name_in_runs.in_(names_in_runs))):
        by_name[name].append(case)
    return by_name


def measured_cases(session: Session, name: str | None, op: str | None) -> dict[int, list[str]]:
    """Return, by testbed, the cases of an op or of a name, which may be one that runs use.

    The case that has the name in the history comes first, and then the newest.
    """
    is_named = or_(SeriesRow.name == name, SeriesRow.name_in_runs == name)
    has_readings = exists().where(ReadingRow.series_id == SeriesRow.id)
    query = select(SeriesRow.testbed_id, SeriesRow.name).order_by(SeriesRow.id.desc())
    by_testbed: dict[int, dict[str, None]] = defaultdict(dict)
    for id, case in session.execute(
        query.where(is_named if op is None else _is_of(op), has_readings)
    ):
        by_testbed[id][case] = None
    return {id: sorted(cases, key=lambda case: case != name) for id, cases in by_testbed.items()}


def builds(session: Session) -> dict[int, KnownBuild]:
    """Return all builds by id, oldest first. They seldom change, so readers share the list."""
    memo = session.info.get("memo", {})
    stamp = tuple(session.connection().execute(_BUILDS_STAMP).one())
    known: dict[int, KnownBuild]
    known_at, known = memo.get("builds", (None, {}))
    if known_at != stamp:
        read = sorted(map(_known, session.scalars(select(BuildRow))), key=lambda build: build.order)
        known = {build.id: build for build in read}
        memo["builds"] = stamp, known
    return known


def cases(session: Session, testbed_id: int | None = None) -> list[Case]:
    """Return the cases of all series. None is ever removed, so readers share the list."""
    memo = session.info.get("memo", {})
    known: list[tuple[int, Case]] = memo.get("cases", [])
    if len(known) != session.connection().scalar(_SERIES):
        memo["cases"] = known = list(session.execute(select(SeriesRow.testbed_id, SeriesRow.case)))
    return [case for of_testbed, case in known if testbed_id in (None, of_testbed)]


def count_by_testbed(session: Session) -> dict[int, tuple[int, int]]:
    """Return each testbed's count of the team's own cases, and of all."""
    names = func.count(SeriesRow.name.distinct())
    query = select(SeriesRow.testbed_id, names.filter(SeriesRow.own), names)
    rows = session.execute(query.group_by(SeriesRow.testbed_id))
    return {id: (own, cases) for id, own, cases in rows}


def find(
    session: Session,
    *,
    case: str | None = None,
    workload: str | None = None,
    op: str | None = None,
    testbed_id: int | None = None,
) -> Sequence[SeriesRow]:
    """Return series, the newest first. A workload that names no op counts as an op itself."""
    wanted = {"name": case, "workload": workload, "testbed_id": testbed_id}
    query = select(SeriesRow).filter_by(**{k: v for k, v in wanted.items() if v is not None})
    if op is not None:
        query = query.where(_is_of(op))
    query = query.options(joinedload(SeriesRow.testbed)).order_by(SeriesRow.id.desc())
    return session.scalars(query).all()


def measured_builds(session: Session, series_ids: Collection[int]) -> set[int]:
    query = select(ReadingRow.build_id).where(ReadingRow.series_id.in_(series_ids))
    return set(session.connection().scalars(query.distinct()).all())


def readings(
    session: Session, series_ids: Collection[int], build_ids: Collection[int] | None = None
) -> dict[int, dict[int, Stored]]:
    """Return readings by series, then by build."""
    row = ReadingRow
    query = select(row.series_id, row.build_id, row.run_id, row.reading)
    query = query.where(row.series_id.in_(series_ids))
    if build_ids is not None:
        query = query.where(row.build_id.in_(build_ids))
    by_series: dict[int, dict[int, Stored]] = defaultdict(dict)
    for series_id, build_id, run_id, reading in session.connection().execute(query).all():
        by_series[series_id][build_id] = Stored(run_id, reading)
    return by_series


def _is_of(op: str) -> ColumnElement[bool]:
    op = op.removeprefix("aten::")
    return or_(SeriesRow.op == op, SeriesRow.op.is_(None) & (SeriesRow.workload == op))


def _known(row: BuildRow) -> KnownBuild:
    return KnownBuild(row.id, row.version, row.git, row.request, row.dropped)


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
