"""Deltas by family, op or case and by build."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.deltas import MARKS, Mark, Tally
from torchtrend.model.trends import Trend
from torchtrend.store import charts, series
from torchtrend.store.database import Database
from torchtrend.tracking.ranking import Ranking, rank_builds

RANKED_RELEASES = 8


@dataclass(frozen=True)
class Heatmap:
    level: charts.Level
    columns: dict[int, Tally]  # by build, oldest first: all the rows together
    rows: dict[str, dict[int, Tally]]  # the worst first


def tallies(
    database: Database,
    testbed: KnownTestbed,
    builds: Sequence[KnownBuild],
    level: charts.Level,
    *,
    family: str | None = None,
    op: str | None = None,
) -> Heatmap:
    ids = [build.id for build in builds]
    with database.read() as session:
        rows = charts.tallies(session, testbed.id, ids, level, family=family, op=op)
    columns = {
        id: _sum(cells) for id in ids if (cells := [r[id] for r in rows.values() if id in r])
    }

    def badness(name: str) -> tuple[object, ...]:
        total = _sum(rows[name].values())
        return MARKS.index(total.mark), -total.slowest, total.fastest, name

    return Heatmap(level, columns, {name: rows[name] for name in sorted(rows, key=badness)})


def marks(database: Database, testbed: KnownTestbed, trend: Trend) -> dict[str, Mark]:
    """Return the marks of a case's deltas, by the names of the builds."""
    names = {build.id: build.name for build in testbed.builds}
    shown = {point.build for point in trend.points}
    with database.read() as session:
        revisions = series.find(session, case=trend.case, testbed_id=testbed.id)
        ids = [row.id for row in revisions if row.revision == trend.revision]
        builds = [id for id, name in names.items() if name in shown]
        deltas = charts.deltas(session, testbed.id, builds, {trend.cases[0]: ids[0]})
    return {names[id]: delta.mark for id, delta in deltas[trend.cases[0]].items()}


def place(database: Database, testbed: KnownTestbed, case: str) -> tuple[str | None, str]:
    """Return the family and the op under which the heat map lists a case."""
    with database.read() as session:
        row = series.find(session, case=case, testbed_id=testbed.id)[0]
        return row.family, row.case.subject


def ranking(
    database: Database,
    testbed: KnownTestbed,
    pair: Sequence[KnownBuild],
    cases: Collection[str] | None,
    ratio: float | None = None,
) -> Ranking | None:
    """Rank the newest of `pair` and the releases around it, on these cases or on all.

    `ratio` is that of the pair, where the two were measured together.
    """
    newest = max(pair, key=lambda build: build.order)
    releases = [build.id for build in testbed.releases]
    older = sum(build.order <= newest.order for build in testbed.releases)
    wanted = {newest.id, *releases[: older + RANKED_RELEASES // 2][-RANKED_RELEASES:]}
    with database.read() as session:
        deltas = charts.deltas(session, testbed.id, wanted)
    chosen = [by_build for name, by_build in deltas.items() if cases is None or name in cases]
    direct = (pair[0].id, pair[-1].id, ratio) if ratio else None
    return rank_builds(list(testbed.names), chosen, newest.id, direct)


def _sum(tallies: Collection[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.marks += tally.marks
        total.baselines += tally.baselines
        total.slowest = max(total.slowest, tally.slowest)
        total.fastest = min(total.fastest, tally.fastest)
    return total
