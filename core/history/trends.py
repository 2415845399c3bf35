"""Reading series as the trends that users see."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from torchtrend.model.builds import KnownBuild
from torchtrend.model.trends import Point, Trend
from torchtrend.stats.estimates import ratio_bounds
from torchtrend.store import series
from torchtrend.store.database import Database
from torchtrend.store.tables import SeriesRow
from torchtrend.tracking.chains import Chain, mean_chain

DEFAULT_BUILDS = 60


def of_cases(
    database: Database,
    *,
    case: str | None = None,
    workload: str | None = None,
    op: str | None = None,
    testbed_id: int | None = None,
    last: int = DEFAULT_BUILDS,
) -> list[Trend]:
    """Return a trend for each case, revision and testbed, the newest series first."""
    trends = []
    with database.read() as session:
        known = series.builds(session)
        for row in series.find(session, case=case, workload=workload, op=op, testbed_id=testbed_id):
            window = _window(known, series.measured_builds(session, [row.id]), last)
            chain = Chain(window, series.links(session, [row.id], window)[row.id])
            readings = series.readings(session, [row.id], window)[row.id]
            if window:
                trends.append(_trend([row], row, _points(chain, known, readings)))
    return trends


def of_op(
    database: Database, op: str, testbed_id: int | None = None, last: int = DEFAULT_BUILDS
) -> list[Trend]:
    """Return, for each testbed, the mean trend of an op's cases."""
    trends, by_id = [], defaultdict(list)
    with database.read() as session:
        known = series.builds(session)
        for row in series.find(session, op=op, testbed_id=testbed_id):
            by_id[row.testbed_id].append(row)
        for rows in by_id.values():
            ids = [row.id for row in rows]
            window = _window(known, series.measured_builds(session, ids), last)
            links = series.links(session, ids, window).values()
            every_link = [link for of_series in links for link in of_series]
            linked = {id for link in every_link for id in (link.baseline, link.candidate)}
            chain = mean_chain(window, [Chain(window, of_series) for of_series in links])
            gaps = _gaps(session, ids, set(window) - linked)
            if window:
                trends.append(_trend(rows, None, _points(chain, known, gaps)))
    return trends


def _gaps(session: Session, ids: Sequence[int], builds: set[int]) -> dict[int, series.Stored]:
    """Return one case's reason for each of the builds in which every case failed."""
    by_series = series.readings(session, ids, builds).values() if builds else ()
    met = {id: [readings[id] for readings in by_series if id in readings] for id in builds}
    return {id: rows[0] for id, rows in met.items() if all(row.reading.gap for row in rows)}


def _window(known: Mapping[int, KnownBuild], measured: set[int], last: int) -> list[int]:
    """Return the last builds. Releases keep half the places, however many nightlies there are."""
    ordered = [build for build in known.values() if build.id in measured]
    releases = [build for build in ordered if build.released][-(last // 2 or 1) :]
    taken = {build.id for build in releases}
    others = [build for build in ordered if build.id not in taken]
    taken |= {build.id for build in others[max(0, len(others) - last + len(releases)) :]}
    return [build.id for build in ordered if build.id in taken]


def _points(
    chain: Chain, known: Mapping[int, KnownBuild], readings: Mapping[int, series.Stored]
) -> list[Point]:
    points, segments = [], dict[int, int]()
    for build in (known[build_id] for build_id in chain.builds):
        row, first = readings.get(build.id), chain.first(build.id)
        figures = {"run": row.run_id, **vars(row.reading)} if row else {}
        link = chain.between(first, build.id)
        if link and not (row and row.reading.gap):
            figures["segment"] = segments.setdefault(first, len(segments))
            figures["ratio"] = math.exp(link.centre)
            figures["low"], figures["high"] = ratio_bounds(link.centre, link.radius)
        points.append(Point(build=build.name, version=build.version, **figures))
    return points


def _trend(rows: Sequence[SeriesRow], only: SeriesRow | None, points: list[Point]) -> Trend:
    return Trend(
        case=only.name if only else None,
        revision=only.revision if only else None,
        op=rows[0].op or (None if only else rows[0].workload),
        cases=sorted({row.name for row in rows}),
        device=rows[0].testbed.device,
        testbed_id=rows[0].testbed_id,
        testbed=rows[0].testbed.hardware,
        points=points,
    )
