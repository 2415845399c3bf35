"""The series that a case is drawn beside: its other variants, and its other sizes."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from torchtrend.model.cases import Case
from torchtrend.model.trends import Reading
from torchtrend.store import series
from torchtrend.store.database import Database

MAX_VARIANTS = 8


@dataclass(frozen=True)
class Relative:
    series_id: int
    case: Case
    readings: dict[int, Reading]  # by build


@dataclass(frozen=True)
class Relatives:
    """A case's variants and sweeps. Each list holds the case itself too."""

    own: Relative
    variants: list[Relative]
    sweeps: dict[str, list[Relative]]  # by the parameter that varies, the smallest first


def find(
    database: Database, testbed_id: int, name: str, revision: str, build_ids: Collection[int]
) -> Relatives:
    with database.read() as session:
        named = series.find(session, case=name, testbed_id=testbed_id)
        own = next(row for row in named if row.revision == revision)
        rows = series.find(session, workload=own.workload, testbed_id=testbed_id)
        cases = {row.id: row.case for row in reversed(rows) if row.revision == revision}
        others = [id for id, case in cases.items() if case.setup == own.case.setup and id != own.id]
        variants = sorted([own.id, *others[: MAX_VARIANTS - 1]])
        sweeps = _sweeps(own.case, cases)
        ids = {*variants, *(id for sweep in sweeps.values() for id in sweep)}
        readings = series.readings(session, ids, build_ids)
    by_id = {
        id: Relative(id, cases[id], {build: row.reading for build, row in readings[id].items()})
        for id in ids
    }
    by_name = {name: [by_id[id] for id in sweep] for name, sweep in sweeps.items()}
    return Relatives(by_id[own.id], [by_id[id] for id in variants], by_name)


def _sweeps(own: Case, cases: dict[int, Case]) -> dict[str, list[int]]:
    sweeps = defaultdict(list)
    for name in (name for name in own.params if own.size(name)):
        for id, case in sorted(cases.items(), key=lambda item: item[1].size(name)):
            is_alike = case.params | {name: 0} == own.params | {name: 0}
            if is_alike and case.variant == own.variant and case.size(name):
                sweeps[name].append(id)
    return {name: ids for name, ids in sweeps.items() if len(ids) > 1}
