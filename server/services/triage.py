"""Reading regressions."""

from collections import Counter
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
from torchtrend.store.regressions import Filter
from torchtrend.store.tables import RegressionRow, UnconfirmedRow


def find(
    database: Database, filters: Filter, limit: int | None = None, offset: int = 0
) -> list[Regression]:
    with database.read() as session:
        builds = series.builds(session)
        rows = regressions.find(session, filters, limit, offset)
        return [regression_from_row(row, builds) for row in rows]


def within_upgrade(
    database: Database, filters: Filter, after: str | None, up_to: str | None
) -> Filter:
    """Narrow a filter to the regressions that an upgrade from `after` to `up_to` would bring."""
    if not (after or up_to):
        return filters
    with database.read() as session:
        builds = series.builds(session).values()
    low, high = _parse_version(after or "0", builds), _parse_version(up_to or "9999", builds)
    ids = [build.id for build in builds if low < build.public <= high]
    return replace(filters, candidate_ids=ids)


def groups(database: Database, filters: Filter, limit: int, offset: int = 0) -> list[Group]:
    with database.read() as session:
        builds = series.builds(session)
        rows = regressions.find_groups(session, filters, limit, offset)
        return _group(regression_from_row(row, builds) for row in rows)


def summaries(
    database: Database, filters: Filter, limit: int, offset: int = 0
) -> list[GroupSummary]:
    with database.read() as session:
        builds = series.builds(session)
        worst = regressions.worst_of_groups(session, filters, limit, offset)
        return [GroupSummary(regression_from_row(row, builds), states) for row, states in worst]


def summarize(members: Iterable[Regression]) -> list[GroupSummary]:
    """Group regressions that are sorted worst first, and return a summary of each group."""
    return [
        GroupSummary(group.regressions[0], [regression.state for regression in group.regressions])
        for group in _group(members)
    ]


def matching_cases(database: Database, text: str) -> set[str] | None:
    """Return the cases that match patterns, by blamed op too. With no pattern, return None."""
    if not patterns.split_at_commas(text):
        return None
    with database.read() as session:
        cases = {case.name: case for case in series.cases(session)}
        by_blamed_op = [replace(cases[name], op=op) for name, op in regressions.subjects(session)]
    return {case.name for case in patterns.choose(text, [*by_blamed_op, *cases.values()])}


def unconfirmed(
    database: Database,
    limit: int,
    offset: int = 0,
    *,
    testbed_id: int | None = None,
    run_id: int | None = None,
) -> tuple[list[Unconfirmed], int]:
    """Return a page of the unconfirmed regressions, and how many there are in all."""
    with database.read() as session:
        builds = series.builds(session)
        rows = regressions.unconfirmed(session, testbed_id, run_id, limit, offset)
        page = [unconfirmed_from_row(row, case, testbed, builds) for row, case, testbed, _ in rows]
        return page, rows[0][-1] if rows else 0


def unfixed_by_testbed(database: Database) -> Counter[int]:
    with database.read() as session:
        return Counter(regressions.count_by_testbed(session, Filter(states=UNFIXED)))


def count(database: Database, filters: Filter) -> Counter[RegressionState]:
    with database.read() as session:
        return Counter(regressions.count_by_state(session, filters))


def count_siblings(database: Database, regression_id: int) -> int:
    with database.read() as session:
        return len(regressions.siblings(session, regressions.get(session, regression_id)))


def detail(database: Database, regression_id: int) -> RegressionDetail:
    with database.read() as session:
        row = regressions.get(session, regression_id)
        events = regressions.history(session, regression_id)
        return RegressionDetail(
            **vars(regression_from_row(row, series.builds(session))),
            comparison=row.comparison,
            history=[Event(event.at, event.what, event.text, event.run_id) for event in events],
        )


def regression_from_row(row: RegressionRow, builds: Mapping[int, KnownBuild]) -> Regression:
    comparison, testbed, metric = row.comparison, row.series.testbed, metric_of(row.kind)
    baseline, candidate = builds[row.baseline_id], builds[row.candidate_id]
    # Time is given as a ratio, and any other metric as a change.
    worse = comparison.changes.get(metric) if metric != "time" else None
    change = formatting.change_document(comparison, worse) if worse else None
    cause = formatting.cause(comparison) or formatting.failure(comparison)
    if row.kind == "differs":
        cause = " ".join(formatting.on_results(comparison))
    copied = ("id", "kind", "state", "op", "gradual", "released", "seen", "note", "created_at")
    return Regression(
        **{name: getattr(row, name) for name in copied},
        case=row.series.name,
        workload=row.series.workload,
        revision=row.series.revision,
        group=f"{row.op}/{row.kind}/{row.baseline_id}-{row.candidate_id}/{testbed.id}",
        baseline=baseline.name,
        candidate=candidate.name,
        metric=metric,
        change=change,
        ratio=None if change else comparison.ratio,
        low=None if change else comparison.low,
        high=None if change else comparison.high,
        cause=change.cause if change else cause,
        fixed_in=builds[row.fixed_in_id].name if row.fixed_in_id else None,
        device=testbed.device,
        testbed_id=testbed.id,
        testbed=testbed.hardware,
        run=row.run_id,
        details=formatting.cause_details(comparison) if row.kind in LOSES_TIME else [],
        commits=commits_link(baseline.git, candidate.git),
        used_by=sorted({user.case for user in row.users}),
    )


def unconfirmed_from_row(
    row: UnconfirmedRow, case: str, testbed_id: int, builds: Mapping[int, KnownBuild]
) -> Unconfirmed:
    return Unconfirmed(
        case=case,
        kind=row.kind,
        baseline=builds[row.baseline_id].name,
        candidate=builds[row.candidate_id].name,
        ratio=row.ratio,
        status=row.status,
        testbed_id=testbed_id,
        run=row.run_id,
    )


def _group(members: Iterable[Regression]) -> list[Group]:
    groups: dict[str, Group] = {}
    for member in members:
        groups.setdefault(member.group, Group(member.group, [])).regressions.append(member)
    return list(groups.values())


def _parse_version(text: str, builds: Iterable[KnownBuild]) -> Version:
    """Return the version of the measured build of that name, or else the text as a version."""
    for build in builds:
        if build.name == text.strip():
            return build.public
    is_label, version, _ = version_key(text.strip())
    if is_label:
        raise UsageError(f"{text!r} is neither a version nor a build that has been measured.")
    return Version(version.public)
