"""Adding a run that has ended to the history, so that no page has to read runs."""

from sqlalchemy import ColumnElement, exists, literal_column
from sqlalchemy.orm import Session

from torchtrend.history import decision, linking
from torchtrend.history.placing import Placed, place
from torchtrend.model.measurements import Measurement
from torchtrend.model.trends import Reading
from torchtrend.stats.trials import level
from torchtrend.store import charts, jobs, links, results, rows, runs
from torchtrend.store.tables import FindingRow, PlacingRow, ReadingRow, RunRow


def chart(session: Session, run: RunRow) -> None:
    """Store the placings, readings, links, findings and decision of a locked run."""
    placed = place(session, run)
    measurements = results.measurements(session, run.id)
    for testbed_id, part in placed.by_testbed().items() if placed else ():
        links.lock(session, testbed_id)
        placings = [
            {"testbed_id": testbed_id, "build_id": id, "run_id": run.id, "name": name}
            for id, name in part.build_names.items()
        ]
        rows.add_missing(session, PlacingRow, placings)
        _save_readings(session, run, part, measurements)
        linking.save_links(session, run, testbed_id, part)
        _save_findings(session, run, part)
    run.decision, run.charted = decision.of_run(session, run), True


def _save_readings(
    session: Session, run: RunRow, placed: Placed, measurements: list[Measurement]
) -> None:
    readings = {
        (placed.cases[side.case].series_id, placed.builds[side.build].id): _reading(side)
        for side in measurements
        if side.case in placed.cases and (side.timing or side.failure)
    }
    reading_rows = [
        {"series_id": series_id, "build_id": build_id, "run_id": run.id, "reading": reading}
        for (series_id, build_id), reading in readings.items()
    ]
    rows.upsert(session, ReadingRow, reading_rows, _is_from_a_newer_run(ReadingRow, run))


def _is_from_a_newer_run(table: type[ReadingRow | FindingRow], run: RunRow) -> ColumnElement[bool]:
    # By its name, or the table would be joined anew, in place of the row that is in the way.
    its_run = RunRow.id == literal_column(f"{table.__tablename__}.run_id")
    return exists().where(its_run, runs.is_newer(run))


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


def _save_findings(session: Session, run: RunRow, placed: Placed) -> None:
    by_key = {
        (
            placed.cases[finding.case].series_id,
            finding.kind,
            placed.builds[finding.build].id,
        ): finding
        for job in jobs.of_run(session, run.id)
        for finding in job.findings
        if finding.case in placed.cases
    }
    findings = [
        {"series_id": id, "kind": kind, "build_id": build_id, "run_id": run.id}
        | {"message": finding.message, "variant": finding.variant, "code": finding.code}
        for (id, kind, build_id), finding in by_key.items()
    ]
    rows.upsert(session, FindingRow, findings, _is_from_a_newer_run(FindingRow, run))
    charts.forget_outdated_findings(session, placed.build_names)
