"""Placings and findings."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from torchtrend.model.findings import FindingKind
from torchtrend.model.report import ACTIVE
from torchtrend.model.testbeds import Testbed
from torchtrend.store.tables import (
    BuildRow,
    CaseRow,
    EventRow,
    FindingRow,
    JobRow,
    PlacingRow,
    ReadingRow,
    RuleRow,
    RunRow,
    SeriesRow,
    TestbedRow,
)

_COUNTED = (
    *(RunRow.state == state for state in ACTIVE),
    *(RunRow.charted, RunRow.unreviewed, RunRow.pruned),
)
_STAMP = select(
    func.count(RunRow.id),
    *(func.count().filter(condition) for condition in _COUNTED),
    select(func.count(EventRow.id)).scalar_subquery(),
    select(func.count(BuildRow.id)).where(BuildRow.dropped).scalar_subquery(),
    select(func.count(RuleRow.id)).scalar_subquery(),
    select(func.coalesce(func.max(RuleRow.id), 0)).scalar_subquery(),
)


class Meeting(NamedTuple):
    """A run that measured two builds, with its own names for them."""

    run_id: int
    cases: int
    pruned: bool
    charted: bool  # until then, its programs may not have their names in the history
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


def testbeds_of_run(session: Session, run_id: int) -> dict[int, Testbed]:
    """Return the testbeds on which a run that has ended stands, by their ids."""
    ids = select(PlacingRow.testbed_id).where(PlacingRow.run_id == run_id)
    query = select(TestbedRow.id, TestbedRow.hardware).where(TestbedRow.id.in_(ids))
    return dict(session.execute(query).all())


def builds_of_run(session: Session, testbed_id: int, run_id: int) -> dict[str, int]:
    """Return the ids of a run's builds, by its names for them."""
    query = select(PlacingRow.name, PlacingRow.build_id)
    return dict(session.execute(query.filter_by(testbed_id=testbed_id, run_id=run_id)).all())


def fullest_run(
    session: Session, testbed_id: int, case: str, cases: Collection[str], revision: str
) -> int | None:
    """Return the newest of the finished runs of a case that had most of these cases."""
    on_testbed = select(PlacingRow.run_id).where(PlacingRow.testbed_id == testbed_id)
    query = select(RunRow.id).join(JobRow).join(CaseRow).group_by(RunRow.id)
    query = query.where(CaseRow.name.in_(cases), CaseRow.revision == revision)
    query = query.where(RunRow.state == "finished", RunRow.id.in_(on_testbed))
    query = query.having(func.count().filter(CaseRow.name == case) > 0)
    return session.scalar(query.order_by(func.count().desc(), RunRow.id.desc()).limit(1))


def meetings(
    session: Session, testbed_id: int, baseline_id: int, candidate_id: int
) -> list[Meeting]:
    """Return the runs that had both builds, the newest first."""
    old, new = PlacingRow, aliased(PlacingRow)
    query = select(RunRow.id, RunRow.cases, RunRow.pruned, RunRow.charted, old.name, new.name)
    query = query.join(old).where(old.testbed_id == testbed_id, old.build_id == baseline_id)
    query = query.join(new, (new.run_id == old.run_id) & (new.testbed_id == old.testbed_id))
    query = query.where(new.build_id == candidate_id).order_by(RunRow.id.desc())
    return [Meeting(*row) for row in session.execute(query)]


def findings(
    session: Session,
    testbed_id: int,
    build_ids: Collection[int],
    series_ids: Collection[int] | None = None,
) -> Sequence[tuple[str, bool, FindingKind, int, str, int, str | None, str | None]]:
    """Return case, own, kind, build, message, run, variant and code; older revisions first."""
    row = FindingRow
    details = row.message, row.run_id, row.variant, row.code
    query = select(SeriesRow.name, SeriesRow.own, row.kind, row.build_id, *details).join(SeriesRow)
    query = query.where(SeriesRow.testbed_id == testbed_id, row.build_id.in_(build_ids))
    if series_ids is not None:
        query = query.where(row.series_id.in_(series_ids))
    return session.execute(query.order_by(row.series_id)).all()


def forget_outdated_findings(session: Session, build_ids: Collection[int]) -> None:
    """Delete the findings in these builds of which a later run has measured another revision."""
    own, other = SeriesRow, aliased(SeriesRow)
    is_outdated = exists().where(
        *(own.id == FindingRow.series_id, other.id != own.id),
        *(other.name == own.name, other.testbed_id == own.testbed_id),
        *(ReadingRow.series_id == other.id, ReadingRow.build_id == FindingRow.build_id),
        ReadingRow.run_id > FindingRow.run_id,
    )
    session.execute(delete(FindingRow).where(FindingRow.build_id.in_(build_ids), is_outdated))
