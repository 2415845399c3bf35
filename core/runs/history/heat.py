"""Steps by family, op or case and by build."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torchtrend.analysis.standings import Standings, standings
from torchtrend.builds import KnownBuild
from torchtrend.runs.history.beds import Bed
from torchtrend.steps import MARKS, Mark, Tally
from torchtrend.store import charts, series
from torchtrend.store.database import Database
from torchtrend.trends import Trend

RANKED_RELEASES = 8


@dataclass(frozen=True)
class Heat:
    level: charts.Level
    columns: dict[int, Tally]  # by build, oldest first: all the rows together
    rows: dict[str, dict[int, Tally]]  # the worst first


def heat(
    database: Database,
    bed: Bed,
    builds: Sequence[KnownBuild],
    level: charts.Level,
    *,
    family: str | None = None,
    op: str | None = None,
) -> Heat:
    ids = [build.id for build in builds]
    with database.read() as session:
        rows = charts.tallies(session, bed.id, ids, level, family=family, op=op)
    columns = {id: _sum(its) for id in ids if (its := [r[id] for r in rows.values() if id in r])}

    def badness(name: str) -> tuple[object, ...]:
        total = _sum(rows[name].values())
        return MARKS.index(total.mark), -total.slowest, total.fastest, name

    return Heat(level, columns, {name: rows[name] for name in sorted(rows, key=badness)})


def marks(database: Database, bed: Bed, trend: Trend) -> dict[str, Mark]:
    """Of a case's steps, by the names of the builds."""
    names = {build.id: build.name for build in bed.builds}
    shown = {point.build for point in trend.points}
    with database.read() as session:
        its = series.find(session, case=trend.case, testbed_id=bed.id)
        ids = [row.id for row in its if row.revision == trend.revision]
        builds = [id for id, name in names.items() if name in shown]
        steps = charts.steps(session, bed.id, builds, {trend.cases[0]: ids[0]})
    return {names[id]: step.mark for id, step in steps[trend.cases[0]].items()}


def place(database: Database, bed: Bed, case: str) -> tuple[str | None, str]:
    """The family and the op under which the heat map has a case."""
    with database.read() as session:
        row = series.find(session, case=case, testbed_id=bed.id)[0]
        return row.family, row.case.subject


def ranking(
    database: Database, bed: Bed, pair: Sequence[KnownBuild], cases: Collection[str] | None
) -> Standings | None:
    """Of the last of `pair` and the releases around it, for these cases or for all."""
    newest = max(pair, key=lambda build: build.order)
    releases = [build.id for build in bed.releases]
    at = sum(build.order <= newest.order for build in bed.releases)
    wanted = {newest.id, *releases[: at + RANKED_RELEASES // 2][-RANKED_RELEASES:]}
    with database.read() as session:
        steps = charts.steps(session, bed.id, wanted)
    chosen = [its for name, its in steps.items() if cases is None or name in cases]
    return standings(list(bed.names), chosen, newest.id)


def _sum(tallies: Collection[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.marks += tally.marks
        total.baselines += tally.baselines
        total.slowest = max(total.slowest, tally.slowest)
        total.fastest = min(total.fastest, tally.fastest)
    return total
