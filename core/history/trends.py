"""A case or an op across builds and edits, in any metric, as a chain of its links."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy.orm import Session

from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.deltas import mark_of_change
from torchtrend.model.links import Edge, Link
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.trends import Delta, Point, Reading, Trend
from torchtrend.stats.estimates import MAX_LOG_RATIO
from torchtrend.store import links, series
from torchtrend.store.database import Database
from torchtrend.store.tables import SeriesRow
from torchtrend.tracking.chains import Chain, mean_chain

DEFAULT_BUILDS = 60


@dataclass(frozen=True)
class CaseHistory:
    """What the trends of one case on one testbed are made of."""

    testbed: KnownTestbed
    case: str
    op: str | None
    revision: str  # the one that was measured last
    points: dict[int, Point]  # by build, oldest first, without the figures of any metric
    links: list[Link]

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that its links have, the leading one first."""
        have = {metric for link in self.links for metric in link.comparison.changes}
        leading: Metric = "step" if "step" in have else "time"
        return [leading, *(metric for metric in METRICS if metric in have - {leading})]

    @property
    def deltas(self) -> list[Link]:
        order = list(self.points)
        deltas = (link for link in self.links if link.is_delta)
        return sorted(deltas, key=lambda link: order.index(link.candidate_id))

    def trend(self, metric: Metric) -> Trend:
        points = _with_figures(self.points, _chain(self.points, self.links, metric), metric)
        for link in self.deltas:
            if (change := link.comparison.changes.get(metric)) and not link.comparison.failure:
                delta = Delta(
                    points[link.baseline_id].build, link.run, mark_of_change(change), change
                )
                points[link.candidate_id] = replace(points[link.candidate_id], delta=delta)
        programs = (link.comparison.program for link in reversed(self.deltas))
        names: dict[str, Any] = {"case": self.case, "op": self.op, "revision": self.revision}
        names["program"] = next(programs, None)
        return _trend(self.testbed, names, [self.case], metric, points)


def cases_by_testbed(database: Database, case: str | None, op: str | None) -> dict[int, list[str]]:
    """Return the measured cases of an op, or of a name in the history or in runs."""
    with database.read() as session:
        return series.measured_cases(session, case, op)


def of_case(
    database: Database, testbed: KnownTestbed, name: str, last: int = DEFAULT_BUILDS
) -> list[CaseHistory]:
    """Return the case's history. A name that only runs use, like `program`, may fit several."""
    with database.read() as session:
        names = series.measured_cases(session, name, None).get(testbed.id, [])
        histories = (_case_history(session, testbed, case, last) for case in names)
        return [history for history in histories if history]


def of_op(
    database: Database,
    testbed: KnownTestbed,
    op: str,
    metric: Metric = "time",
    last: int = DEFAULT_BUILDS,
) -> Trend | None:
    """Return the mean trend of an op's cases, or None if none has been measured."""
    with database.read() as session:
        rows = series.find(session, op=op, testbed_id=testbed.id)
        ids, cases = [row.id for row in rows], sorted({row.name for row in rows})
        if not (points := _window(session, testbed, series.measured_builds(session, ids), last)):
            return None
        if metric == "time" and not any(row.case.program for row in rows):  # so time is what leads
            edges = links.speeds(session, testbed.id, cases, points)
            chains = [Chain(list(points), edges[case]) for case in cases]
        else:
            by_case: dict[str, list[Link]] = {case: [] for case in cases}
            for link in links.find(session, testbed.id, cases, points):
                by_case[link.comparison.case].append(link)
            chains = [_chain(points, of_case, metric) for of_case in by_case.values()]
        chain = mean_chain(list(points), chains)
        unlinked = [id for id in points if id not in chain]
        for id, readings in _last_readings(session, rows, unlinked).items():
            if all(stored.reading.gap for _, stored in readings):
                _, (run, reading) = readings[0]
                points[id] = replace(points[id], run=run, gap=reading.gap, failure=reading.failure)
    names = {"case": None, "op": op, "revision": None}
    return _trend(testbed, names, cases, metric, _with_figures(points, chain, metric))


def _case_history(
    session: Session, testbed: KnownTestbed, case: str, last: int
) -> CaseHistory | None:
    rows = series.find(session, case=case, testbed_id=testbed.id)
    measured = series.measured_builds(session, [row.id for row in rows])
    if not (points := _window(session, testbed, measured, last)):
        return None
    case_links = links.find(session, testbed.id, [case], points)
    revisions = {link.candidate_id: link.revision for link in case_links if link.is_delta}
    # A build that begins a line has the code with which it was compared to the next.
    starts = sorted(
        case_links, key=lambda link: (link.is_delta, -list(points).index(link.candidate_id))
    )
    revisions = {link.baseline_id: link.revision for link in starts} | revisions
    readings, before, timed = _last_readings(session, rows, points), None, _timed(case_links)
    for id in (id for id in points if id in readings):
        revision, (run, reading) = readings[id][0]
        if reading.gap and id in timed:  # its run said less, and replaced no link
            reading = Reading()
        revision = revisions.get(id, revision)
        edited, before = before not in (None, revision), revision
        points[id] = replace(points[id], **vars(reading), run=run, revision=revision, edited=edited)
    newest, _ = max((stored[0] for stored in readings.values()), key=lambda item: item[1].run_id)
    return CaseHistory(testbed, case, rows[0].op, newest, points, case_links)


def _timed(case_links: Sequence[Link]) -> set[int]:
    """Return the builds that have links, and a time in all of them."""
    timed, failed = set[int](), set[int]()
    for link in case_links:
        (failed if link.comparison.failure else timed).update((link.baseline_id, link.candidate_id))
    return timed - failed


def _last_readings(
    session: Session, rows: Sequence[SeriesRow], build_ids: Collection[int]
) -> dict[int, list[tuple[str, series.Stored]]]:
    """Return, by build, each case's newest reading with its revision."""
    newest: dict[int, dict[str, tuple[str, series.Stored]]] = {}
    readings = series.readings(session, [row.id for row in rows], build_ids) if build_ids else {}
    stored = [(row, id, item) for row in rows for id, item in readings.get(row.id, {}).items()]
    for row, build_id, item in sorted(stored, key=lambda entry: entry[2].run_id):
        newest.setdefault(build_id, {})[row.name] = row.revision, item
    return {id: list(by_case.values()) for id, by_case in newest.items()}


def _window(
    session: Session, testbed: KnownTestbed, measured: set[int], last: int
) -> dict[int, Point]:
    """Return a bare point for each of the last builds, and for the known releases between them.

    Releases keep half the places, however many nightlies there are.
    """
    ordered = [build for build in testbed.builds if build.id in measured and not build.dropped]
    releases = [build for build in ordered if build.released][-(last // 2 or 1) :]
    kept = {build.id for build in releases}
    others = [build for build in ordered if build.id not in kept]
    taken = [*releases, *others[max(0, len(others) - last + len(releases)) :]]
    if not taken:
        return {}
    versions = {build.public for build in ordered}
    low, high = min(build.public for build in taken), max(build.public for build in taken)
    skipped = {
        build.public: build
        for build in (() if testbed.branch else reversed(series.builds(session).values()))
        if _is_plain_release(build) and low < build.public < high and build.public not in versions
    }
    return {
        build.id: Point(
            build=testbed.names.get(build.id, build.name),
            version=build.version,
            commit=build.commit,
            measured=build.id in measured,
        )
        for build in sorted([*taken, *skipped.values()], key=lambda build: build.order)
    }


def _is_plain_release(build: KnownBuild) -> bool:
    return build.released and bool(build.request.version) and not build.request.settings


def _chain(builds: Collection[int], case_links: Sequence[Link], metric: Metric) -> Chain:
    edges = (
        Edge.of_change((link.baseline_id, link.candidate_id), change)
        for link in case_links
        if (change := link.comparison.changes.get(metric)) and not link.comparison.failure
    )
    return Chain(list(builds), edges)


def _with_figures(points: Mapping[int, Point], chain: Chain, metric: Metric) -> dict[int, Point]:
    """Return the points, each with its change from the first build of its segment."""
    figured, segments = dict(points), dict[int, int]()
    for id, point in points.items():
        if (first := chain.first(id)) is None or point.gap:
            continue
        edge = chain.between(first, id)
        assert edge
        figured[id] = replace(
            point,
            segment=segments.setdefault(first, len(segments)),
            against=points[first].build,
            through=[points[build].build for build in edge.through],
            mark=edge.mark,
            **_sizes(edge, metric),
        )
    return figured


def _sizes(edge: Edge, metric: Metric) -> dict[str, Any]:
    is_speed = METRICS[metric].is_speed
    size = math.exp if is_speed else float
    sizes = {"ratio" if is_speed else "added": size(edge.centre)}
    if edge.radius < (MAX_LOG_RATIO if is_speed else math.inf):
        sizes |= {"low": size(edge.centre - edge.below), "high": size(edge.centre + edge.above)}
    return sizes


def _trend(
    testbed: KnownTestbed,
    names: Mapping[str, Any],
    cases: list[str],
    metric: Metric,
    points: Mapping[int, Point],
) -> Trend:
    return Trend(
        **names,
        metric=metric,
        cases=cases,
        device=testbed.device,
        testbed_id=testbed.id,
        testbed=testbed.hardware,
        branch=testbed.branch,
        points=list(points.values()),
    )
