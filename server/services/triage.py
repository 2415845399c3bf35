"""Reading regressions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.version import Version

from torchtrend import formatting
from torchtrend.catalog import patterns
from torchtrend.errors import UsageError
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.model.causes import commits_link
from torchtrend.model.comparisons import metric_of
from torchtrend.model.regressions import (
    LOSES_TIME,
    UNFIXED,
    Event,
    Group,
    GroupSummary,
    Regression,
    RegressionDetail,
    RegressionState,
    Unconfirmed,
)
from torchtrend.store import regressions, series
from torchtrend.store.database import Database
from torchtrend.store.tables import RegressionRow, UnconfirmedRow


def find(
    database: Database,
    wanted: regressions.Filter,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> list[Regression]:
    with database.read() as session:
        known = series.builds(session)
        return [document(row, known) for row in regressions.find(session, wanted, limit, offset)]


def between(
    database: Database, wanted: regressions.Filter, after: str | None, up_to: str | None
) -> regressions.Filter:
    """`after` and `up_to` bound the first bad build: what an upgrade between the two brings."""
    if not (after or up_to):
        return wanted
    with database.read() as session:
        known = series.builds(session)
    low, high = _version(after or "0", known), _version(up_to or "9999", known)
    return replace(wanted, candidate_ids=[b.id for b in known.values() if low < b.public <= high])


def groups(
    database: Database, wanted: regressions.Filter, limit: int, offset: int = 0
) -> list[Group]:
    with database.read() as session:
        known, found = (
            series.builds(session),
            regressions.find_groups(session, wanted, limit, offset),
        )
        return grouped(document(row, known) for row in found)


def summaries(
    database: Database, wanted: regressions.Filter, limit: int, offset: int = 0
) -> list[GroupSummary]:
    with database.read() as session:
        known = series.builds(session)
        found = regressions.worst_of_groups(session, wanted, limit, offset)
        return [GroupSummary(document(row, known), states) for row, states in found]


def named(database: Database, text: str) -> set[str] | None:
    """The cases that a filter lets through, also by the op to blame. None is all."""
    if not patterns.at_commas(text):
        return None
    with database.read() as session:
        cases = {case.name: case for case in series.cases(session)}
        its = [replace(cases[name], op=op) for name, op in regressions.subjects(session)]
    return {case.name for case in patterns.choose(text, its + list(cases.values()))}


def unconfirmed(
    database: Database,
    limit: int,
    offset: int = 0,
    *,
    testbed_id: int | None = None,
    run_id: int | None = None,
) -> tuple[list[Unconfirmed], int]:
    """With how many there are in all."""
    with database.read() as session:
        known = series.builds(session)
        found = regressions.unconfirmed(session, testbed_id, run_id, limit, offset)
        shown = [suspicion(row, case, testbed, known) for row, case, testbed, _ in found]
        return shown, found[0][-1] if found else 0


def suspicion(
    row: UnconfirmedRow, case: str, testbed_id: int, known: Mapping[int, KnownBuild]
) -> Unconfirmed:
    return Unconfirmed(
        case=case,
        kind=row.kind,
        baseline=known[row.baseline_id].name,
        candidate=known[row.candidate_id].name,
        ratio=row.ratio,
        status=row.status,
        testbed_id=testbed_id,
        run=row.run_id,
    )


def unfixed_by_testbed(database: Database) -> Counter[int]:
    with database.read() as session:
        return Counter(regressions.count_by_testbed(session, regressions.Filter(states=UNFIXED)))


def count(database: Database, wanted: regressions.Filter) -> Counter[RegressionState]:
    with database.read() as session:
        return Counter(regressions.count_by_state(session, wanted))


def grouped(found: Iterable[Regression]) -> list[Group]:
    groups = defaultdict(list)
    for regression in found:
        groups[regression.group].append(regression)
    return [Group(name, its) for name, its in groups.items()]


def summarized(found: Iterable[Regression]) -> list[GroupSummary]:
    return [
        GroupSummary(its[0], [one.state for one in its])
        for its in (group.regressions for group in grouped(found))
    ]


def count_siblings(database: Database, regression_id: int) -> int:
    with database.read() as session:
        return len(regressions.siblings(session, regressions.get(session, regression_id)))


def detail(database: Database, regression_id: int) -> RegressionDetail:
    with database.read() as session:
        row = regressions.get(session, regression_id)
        events = regressions.history(session, regression_id)
        return RegressionDetail(
            **vars(document(row, series.builds(session))),
            comparison=row.comparison,
            history=[Event(event.at, event.what, event.text, event.run_id) for event in events],
        )


def document(row: RegressionRow, known: Mapping[int, KnownBuild]) -> Regression:
    found, testbed = row.comparison, row.series.testbed
    as_stored = ("id", "kind", "state", "op", "gradual", "released", "seen", "note", "created_at")
    worse = found.change_of(row.kind) if row.kind != "slower" else None
    change = formatting.change_document(found, worse) if worse else None
    cause = formatting.cause(found) or formatting.failure(found)
    return Regression(
        **{name: getattr(row, name) for name in as_stored},
        case=row.series.name,
        workload=row.series.workload,
        revision=row.series.revision,
        group=f"{row.op}/{row.kind}/{row.baseline_id}-{row.candidate_id}/{testbed.id}",
        baseline=known[row.baseline_id].name,
        candidate=known[row.candidate_id].name,
        metric=metric_of(row.kind),
        change=change,
        ratio=None if change else found.ratio,
        low=None if change else found.low,
        high=None if change else found.high,
        cause=change.cause if change else cause,
        fixed_in=known[row.fixed_in_id].name if row.fixed_in_id else None,
        device=testbed.device,
        testbed_id=testbed.id,
        testbed=testbed.hardware,
        run=row.run_id,
        details=formatting.cause_details(found) if row.kind in LOSES_TIME else [],
        commits=commits_link(known[row.baseline_id].git, known[row.candidate_id].git),
        used_by=sorted({one.case for one in row.users}),
    )


def _version(text: str, known: Mapping[int, KnownBuild]) -> Version:
    named = [build.public for build in known.values() if build.name == text.strip()]
    is_label, version, _ = version_key(text.strip())
    if not named and is_label:
        raise UsageError(f"{text!r} is neither a version nor a build that has been measured.")
    return named[0] if named else Version(version.public)
