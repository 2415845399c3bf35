"""A case with its other variants and sizes, as one run measured them side by side."""

from collections import defaultdict
from dataclasses import dataclass

from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement
from torchtrend.store import charts, results, series
from torchtrend.store.database import Database

MAX_VARIANTS = 8


@dataclass(frozen=True)
class Relative:
    series_id: int
    case: Case
    measurements: dict[int, Measurement]  # by build


@dataclass(frozen=True)
class Relatives:
    """A case's variants and sweeps. Each list holds the case itself too."""

    run: int  # times of separate runs are not comparable, so all are from this one
    builds: list[int]  # of that run, oldest first
    own: Relative
    variants: list[Relative]
    sweeps: dict[str, list[Relative]]  # by the parameter that varies, the smallest first


def find(database: Database, testbed: KnownTestbed, name: str, revision: str) -> Relatives | None:
    """Return the relatives in the newest of the runs that had most of them."""
    with database.read() as session:
        named = series.find(session, case=name, testbed_id=testbed.id)
        own = next(row for row in named if row.revision == revision)
        rows = series.find(session, workload=own.workload, testbed_id=testbed.id)
        cases = {row.id: row.case for row in reversed(rows) if row.revision == revision}
        others = [id for id, case in cases.items() if case.setup == own.case.setup and id != own.id]
        variants = sorted([own.id, *others[: MAX_VARIANTS - 1]])
        sweeps = _sweeps(own.case, cases)
        ids = {*variants, *(id for sweep in sweeps.values() for id in sweep)}
        in_runs = {row.name_in_runs: row.id for row in rows if row.id in ids}
        run_id = charts.fullest_run(session, testbed.id, own.name_in_runs, in_runs, revision)
        if run_id is None:
            return None
        builds = charts.builds_of_run(session, testbed.id, run_id)
        by_id = {id: Relative(id, cases[id], {}) for id in ids}
        for side in results.measurements(session, run_id, results.Only(in_runs, builds)):
            by_id[in_runs[side.case]].measurements[builds[side.build]] = side

    def measured(group: list[int]) -> list[Relative]:
        return [by_id[id] for id in group if by_id[id].measurements]

    by_name = {name: measured(sweep) for name, sweep in sweeps.items() if measured(sweep)[1:]}
    in_order = [id for id in testbed.names if id in builds.values()]
    return Relatives(run_id, in_order, by_id[own.id], measured(variants), by_name)


def _sweeps(own: Case, cases: dict[int, Case]) -> dict[str, list[int]]:
    sweeps = defaultdict(list)
    for name in (name for name in own.params if own.size(name)):
        for id, case in sorted(cases.items(), key=lambda item: item[1].size(name)):
            is_alike = case.params | {name: 0} == own.params | {name: 0}
            if is_alike and case.variant == own.variant and case.size(name):
                sweeps[name].append(id)
    return {name: ids for name, ids in sweeps.items() if len(ids) > 1}
