"""Reading regressions."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version
from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.catalog import patterns
from torchtrend.errors import UsageError
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.model.causes import commits_link
from torchtrend.model.comparisons import Comparison, metric_of
from torchtrend.model.regressions import (
    LOSES_TIME,
    UNFIXED,
    Event,
    Group,
    GroupSummary,
    Regression,
    RegressionDetail,
    RegressionState,
)
from torchtrend.store import links, regressions, series
from torchtrend.store.database import Database
from torchtrend.store.regressions import Filter
from torchtrend.store.tables import RegressionRow


def find(
    database: Database, filters: Filter, limit: int | None = None, offset: int = 0
) -> list[Regression]:
    with database.read() as session:
        return from_rows(session, regressions.find(session, filters, limit, offset))


def within_upgrade(
    database: Database, filters: Filter, after: str | None, up_to: str | None
) -> Filter:
    """Narrow a filter to the regressions that an upgrade from `after` to `up_to` would bring."""
    if not (after or up_to):
        return filters
    with database.read() as session:
        builds = series.builds(session).values()
    commits = {build.name: build.commit for build in builds if build.commit}
    first, last = commits.get(after or ""), commits.get(up_to or "")
    if known := first or last:
        depths = range(first.depth + 1 if first else 0, last.depth + 1 if last else sys.maxsize)
        on_branch = (build for build in builds if build.request.branch == known.branch)
        ids = [build.id for build in on_branch if build.commit and build.commit.depth in depths]
    else:
        low, high = _parse_version(after or "0", builds), _parse_version(up_to or "9999", builds)
        ids = [build.id for build in builds if low < build.public <= high and not build.commit]
    return replace(filters, candidate_ids=ids)


def behind(
    database: Database, testbed: KnownTestbed, spans: Collection[tuple[str, int, int]]
) -> dict[tuple[str, int, int], list[Regression]]:
    """Return, for each case with an older and a newer build, the regressions that lie between.

    They began after the older build and are still in the newer one. The worst comes first.
    """
    orders = {build.id: build.order for build in testbed.builds}
    by_name = {build.name: build.order for build in testbed.builds}
    wanted = Filter(testbed_id=testbed.id, cases={case for case, _, _ in spans})
    by_case = defaultdict(list)
    for regression in find(database, wanted) if spans else ():
        by_case[regression.case].append(regression)
    return {
        (case, old, new): [
            regression
            for regression in by_case[case]
            if orders[old] < by_name[regression.candidate] <= orders[new]
            and not (regression.fixed_in and by_name[regression.fixed_in] <= orders[new])
        ]
        for case, old, new in spans
    }


def groups(database: Database, filters: Filter, limit: int, offset: int = 0) -> list[Group]:
    with database.read() as session:
        return _group(from_rows(session, regressions.find_groups(session, filters, limit, offset)))


def summaries(
    database: Database, filters: Filter, limit: int, offset: int = 0
) -> list[GroupSummary]:
    with database.read() as session:
        groups = regressions.worst_of_groups(session, filters, limit, offset)
        worst = from_rows(session, [row for row, _ in groups])
        return [GroupSummary(one, states) for one, (_, states) in zip(worst, groups, strict=True)]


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


def unfixed_by_testbed(database: Database) -> dict[int, tuple[int, int]]:
    """Return each testbed's count of unfixed regressions in the team's own cases, and of all."""
    with database.read() as session:
        return regressions.count_by_testbed(session, Filter(states=UNFIXED))


def count(database: Database, filters: Filter) -> Counter[RegressionState]:
    with database.read() as session:
        return Counter(regressions.count_by_state(session, filters))


def count_siblings(database: Database, regression_id: int) -> int:
    with database.read() as session:
        return len(regressions.siblings(session, regressions.get(session, regression_id)))


def detail(database: Database, regression_id: int) -> RegressionDetail:
    with database.read() as session:
        return detail_in(session, regression_id)


def detail_in(session: Session, regression_id: int) -> RegressionDetail:
    row, events = (
        regressions.get(session, regression_id),
        regressions.history(session, regression_id),
    )
    ((regression, comparison),) = _with_comparisons(session, [row])
    history = [Event(event.at, event.what, event.text, event.run_id) for event in events]
    return RegressionDetail(**vars(regression), comparison=comparison, history=history)


def from_rows(session: Session, rows: Sequence[RegressionRow]) -> list[Regression]:
    return [regression for regression, _ in _with_comparisons(session, rows)]


def _with_comparisons(
    session: Session, rows: Sequence[RegressionRow]
) -> Iterator[tuple[Regression, Comparison]]:
    """Yield each regression with its link, or with the comparison that confirmed it.

    If the link no longer shows the harm, the check's figures stay, and the regression says so.
    """
    builds, are_these = series.builds(session), RegressionRow.id.in_([row.id for row in rows])
    other_links = links.of_regressions(session, RegressionRow, are_these)
    for row in rows:
        comparison, run, disputed = row.comparison, row.run_id, None
        link = other_links.get((row.series_id, row.baseline_id, row.candidate_id))
        if link and link.comparison.shows(row.kind):
            comparison, run = _completed(link.comparison, comparison), link.run
        elif link and link.run > row.run_id:
            disputed = formatting.disputed(link, row.kind, row.series.revision)
        regression = _regression(row, comparison, builds)
        yield replace(regression, measured_in=run, disputed=disputed), comparison


def _completed(link: Comparison, check: Comparison) -> Comparison:
    """Return a link under its check's names, with what only the check has found of its cause."""
    link = link.renamed(*check.pair, check.case)
    own, other = link.diagnosis, check.diagnosis
    lacks_the_line = other.ops and other.ops[0].source and not (own.ops and own.ops[0].source)
    causes = {metric: cause for metric, cause in check.causes.items() if metric in link.changes}
    if not own.ops or check.blamed_op not in (None, link.blamed_op) or lacks_the_line:
        return replace(link, causes=link.causes | causes, diagnosis=other)
    own = replace(own, remedies=other.remedies or own.remedies, tried=other.tried or own.tried)
    own = replace(own, related=own.related or other.related)
    if not own.native:
        own = replace(own, native=other.native, native_op=other.native_op)
        own = replace(own, native_missing=other.native_missing)
    if not own.minimal:
        own = replace(own, minimal=other.minimal, minimal_missing=other.minimal_missing)
    return replace(link, causes=causes | link.causes, diagnosis=own)


def _regression(
    row: RegressionRow, comparison: Comparison, builds: Mapping[int, KnownBuild]
) -> Regression:
    testbed, metric = row.series.testbed, metric_of(row.kind)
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
        own=row.series.own,
        branch=testbed.branch,
        commit=candidate.commit if candidate.follows(baseline) else None,
        blame=formatting.blame(baseline, candidate),
        blamed_ops=comparison.blamed_ops if row.kind in LOSES_TIME else [],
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
