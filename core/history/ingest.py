"""A run that has ended, as part of its cases' series."""

import math
from collections import defaultdict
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

    testbed_ids: dict[str, int]  # programs may have another testbed than workloads
    builds: dict[str, KnownBuild]
    cases: dict[str, Case]
    series: dict[str, int]

    def by_testbed(self) -> dict[int, "Placed"]:
        """Return, for each testbed, the part of the run that stands on it."""
        parts: dict[int, Placed] = {}
        for name, id in self.testbed_ids.items():
            part = parts.setdefault(id, Placed({}, self.builds, {}, {}))
            part.testbed_ids[name], part.cases[name] = id, self.cases[name]
            part.series[name] = self.series[name]
        return parts


def place(session: Session, run: RunRow) -> Placed | None:
    """Return where a run stands, or None if it never met a build. Only the first call writes."""
    facts = {row.build: row.facts for row in results.environments(session, run.id) if row.facts}
    if run.testbed is None or not facts:
        return None
    met = [build for build in run.builds if build.name in facts]
    builds = {build.name: series.record_build(session, build, facts[build.name]) for build in met}
    cases = {case.name: case for _, case in results.cases(session, run.id)}
    on_testbed = defaultdict(list)
    for case in cases.values():
        on_testbed[run.testbed.of_case(case)].append(case)
    placed = Placed({}, builds, cases, {})
    for testbed, its_cases in on_testbed.items():
        testbed_id = series.record_testbed(session, testbed, run.options)
        placed.testbed_ids.update((case.name, testbed_id) for case in its_cases)
        placed.series.update(series.record_series(session, testbed_id, its_cases))
    return placed


def link(session: Session, run: RunRow) -> None:
    """Add the readings and links of a run that has ended to its series."""
    if (placed := place(session, run)) is None:
        return
    ids = {name: build.id for name, build in placed.builds.items()}
    readings = {
        (placed.series[measurement.case], ids[measurement.build]): _reading(measurement)
        for measurement in results.measurements(session, run.id)
        if measurement.timing or measurement.failure
    }
    reading_rows = [
        {"series_id": key[0], "build_id": key[1], "run_id": run.id, "reading": readings[key]}
        for key in sorted(readings)  # two runs that end at once lock rows in one order
    ]
    rows.upsert(session, ReadingRow, reading_rows)
    links = [
        {
            "series_id": placed.series[comparison.case],
            "baseline_id": ids[comparison.baseline],
            "candidate_id": ids[comparison.candidate],
            "run_id": run.id,
            "centre": math.log(comparison.ratio),
            "radius": math.log(comparison.high / comparison.ratio),
        }
        for comparison in results.comparisons(session, run.id)
        if comparison.ratio
        and comparison.high
        and ids[comparison.baseline] != ids[comparison.candidate]
    ]
    rows.add_missing(session, LinkRow, links)


def _reading(measurement: Measurement) -> Reading:
    if failure := measurement.failure:
        return Reading(gap=f"{failure.verdict}: {failure.reason}", failure=failure.verdict)
    return Reading(
        **vars(measurement.timing),
        peak_bytes=measurement.survey.peak_bytes if measurement.survey else None,
        phases={name: timing.seconds for name, timing in measurement.phases.items()},
        metrics={
            name: value
            for name, trials in measurement.trials.items()
            if (value := level(name, trials)) is not None
        },
    )
