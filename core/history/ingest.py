"""A run that has ended, as part of its cases' series."""

import math
from dataclasses import dataclass

from sqlalchemy.orm import Session

from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Measurement
from torchtrend.model.trends import Reading
from torchtrend.stats.trials import level
from torchtrend.store import results, rows, series
from torchtrend.store.tables import LinkRow, ReadingRow, RunRow


@dataclass(frozen=True)
class Placed:
    """Where a run stands among all runs. Keys are its own names of builds and cases."""

    testbed_id: int
    builds: dict[str, KnownBuild]
    cases: dict[str, Case]
    series: dict[str, int]


def place(session: Session, run: RunRow) -> Placed | None:
    """None where it never met a build. Only the first call for a run writes."""
    facts = {row.build: row.facts for row in results.environments(session, run.id) if row.facts}
    if run.testbed is None or not facts:
        return None
    met = [build for build in run.builds if build.name in facts]
    builds = {build.name: series.know_build(session, build, facts[build.name]) for build in met}
    cases = {case.name: case for _, case in results.cases(session, run.id)}
    testbed_id = series.know_testbed(session, run.testbed, run.options)
    ids = series.know_series(session, testbed_id, list(cases.values()))
    return Placed(testbed_id, builds, cases, ids)


def link(session: Session, run: RunRow) -> None:
    if (placed := place(session, run)) is None:
        return
    ids = {name: build.id for name, build in placed.builds.items()}
    readings = {
        (placed.series[one.case], ids[one.build]): _reading(one)
        for one in results.measurements(session, run.id)
        if one.timing or one.failure
    }
    rows.upsert(
        session,
        ReadingRow,
        [
            {"series_id": key[0], "build_id": key[1], "run_id": run.id, "reading": readings[key]}
            for key in sorted(readings)  # two runs that end at once lock rows in one order
        ],
    )
    links = [
        {
            "series_id": placed.series[one.case],
            "baseline_id": ids[one.baseline],
            "candidate_id": ids[one.candidate],
            "run_id": run.id,
            "centre": math.log(one.ratio),
            "radius": math.log(one.high / one.ratio),
        }
        for one in results.comparisons(session, run.id)
        if one.ratio and one.high and ids[one.baseline] != ids[one.candidate]
    ]
    rows.add_missing(session, LinkRow, links)


def _reading(one: Measurement) -> Reading:
    if failure := one.failure:
        return Reading(gap=f"{failure.verdict}: {failure.reason}", failure=failure.verdict)
    if not one.timing:
        return Reading()
    return Reading(
        **vars(one.timing),
        peak_bytes=one.survey.peak_bytes if one.survey else None,
        phases={name: timing.seconds for name, timing in one.phases.items()},
        metrics={
            name: value
            for name, trials in one.trials.items()
            if (value := level(name, trials)) is not None
        },
    )
