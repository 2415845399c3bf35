"""Where a run stands in the history: its testbeds, builds and series."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy.orm import Session

from torchtrend.history import case_names
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.testbeds import Testbed
from torchtrend.store import results, series
from torchtrend.store.tables import RunRow


@dataclass(frozen=True)
class PlacedCase:
    case: Case  # as the run has it
    in_history: Case
    testbed_id: int  # programs may have another testbed than workloads
    series_id: int
    job_id: int


@dataclass(frozen=True)
class Placed:
    """Where a run stands among all runs. Keys are its own names of builds and cases."""

    builds: dict[str, KnownBuild]
    cases: dict[str, PlacedCase]

    @property
    def build_names(self) -> dict[int, str]:
        """The run's name for each build, by its id. Of two names for one, the first counts."""
        return {build.id: name for name, build in reversed(self.builds.items())}

    def by_testbed(self) -> dict[int, "Placed"]:
        """Return, for each testbed, the part of the run that stands on it."""
        parts: dict[int, Placed] = {}
        for name, case in self.cases.items():
            parts.setdefault(case.testbed_id, Placed(self.builds, {})).cases[name] = case
        return dict(sorted(parts.items()))


def place(session: Session, run: RunRow) -> Placed | None:
    """Return where a run stands, or None if it never met a build. Only the first call writes."""
    facts = {row.build: row.facts for row in results.environments(session, run.id) if row.facts}
    if run.testbed is None or not facts:
        return None
    builds = {
        build.name: series.record_build(session, build, met.version, met.git)
        for build in run.builds
        if (met := facts.get(build.name))
    }
    with_jobs = [row for row in results.cases(session, run.id) if not row[1].is_reproducer]
    if any(case.program for _, case in with_jobs):
        series.lock_names(session)
    renamed = case_names.in_history(session, [case for _, case in with_jobs], local=run.local)
    on_testbed: dict[Testbed, list[tuple[int, Case]]] = defaultdict(list)
    for job_id, case in with_jobs:
        on_testbed[run.testbed.of_case(case)].append((job_id, case))
    placed = Placed(builds, {})
    for testbed, cases in on_testbed.items():
        id = series.record_testbed(session, testbed, run.options, run.branch)
        ids = series.record_series(session, id, {c.name: renamed[c.name] for _, c in cases})
        for job_id, case in cases:
            placed.cases[case.name] = PlacedCase(
                case, renamed[case.name], id, ids[case.name], job_id
            )
    return placed
