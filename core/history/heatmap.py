"""Deltas by family, op or case and by build."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from torchtrend.history.linking import OWN_FAMILY
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.deltas import MARKS, Tally
from torchtrend.store import links, series
from torchtrend.store.database import Database


@dataclass(frozen=True)
class Heatmap:
    level: links.Level
    columns: dict[int, int]  # each build, oldest first, with the baseline of most of its cases
    rows: dict[str, links.Cells]  # the team's own first, and then the worst


def tallies(
    database: Database,
    testbed: KnownTestbed,
    builds: Sequence[KnownBuild],
    level: links.Level,
    *,
    family: str | None = None,
    op: str | None = None,
) -> Heatmap:
    ids, own_rows = [build.id for build in builds], set()
    rows: dict[str, links.Cells] = defaultdict(dict)
    totals: dict[str, Tally] = defaultdict(Tally)
    baselines: dict[int, Counter[int]] = defaultdict(Counter)
    with database.read() as session:
        counted = links.tallies(session, testbed.id, ids, level, family=family, op=op)
        for name, is_own, build_id, baseline_id, tally in counted:
            rows[name].setdefault(build_id, {}).setdefault(baseline_id, Tally()).add(tally)
            totals[name].add(tally)
            baselines[build_id][baseline_id] += tally.cases
            own_rows |= {name} if is_own else set()

    def urgency(name: str) -> tuple[object, ...]:
        total = totals[name]
        badness = MARKS.index(total.shown_marks[0]), -total.slowest, total.fastest
        return name not in own_rows, *badness, name

    columns = {id: baselines[id].most_common(1)[0][0] for id in ids if id in baselines}
    return Heatmap(level, columns, {name: rows[name] for name in sorted(rows, key=urgency)})


def place(database: Database, testbed: KnownTestbed, case: str) -> tuple[str | None, str]:
    """Return the family and the op under which the heat map lists a case."""
    with database.read() as session:
        row = series.find(session, case=case, testbed_id=testbed.id)[0]
        return row.family or (OWN_FAMILY if row.own else None), row.case.subject
