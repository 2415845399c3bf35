"""Adding a bundle's runs to a database, in one transaction. Nothing of it is ever run."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy.exc import DataError, IntegrityError
from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.bundles import contents
from torchtrend.bundles.packing import BundleError
from torchtrend.history import ingest
from torchtrend.history.placing import Placed, PlacedCase, place
from torchtrend.limits import MAX_BUILDS, MAX_CASES
from torchtrend.model.builds import Build, KnownBuild, version_key
from torchtrend.model.causes import COMMITS_URL
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import Check, TrackedRegression
from torchtrend.store import regressions, results, rows, runs, series
from torchtrend.store.database import Database
from torchtrend.store.tables import (
    BisectionRow,
    EnvironmentRow,
    EventRow,
    JobRow,
    RunRow,
    UnconfirmedRow,
)
from torchtrend.tracking.observations import Span
from torchtrend.tracking.regression_rules import overlaps, span_of

# A bundle that was edited can refer to what it lacks, or hold figures that no run gives.
INCONSISTENCIES = (LookupError, ValueError, ArithmeticError, IntegrityError, DataError)


def add(database: Database, bundle: contents.Bundle, *, shipped: bool = False) -> contents.Imported:
    """Add what the database lacks. It sends no mail, and queues no check."""
    if not shipped and any(run.testbed and run.testbed.shipped for run in bundle.runs):
        raise BundleError("This is the shipped reference, which `torchtrend serve` shows itself.")
    with database.alone(regressions.LOCK):
        try:
            with database.write() as session:
                return _add(session, bundle)
        except INCONSISTENCIES as error:
            raise BundleError("The bundle is damaged: its parts do not fit together.") from error


def _add(session: Session, bundle: contents.Bundle) -> contents.Imported:
    known = {
        run.id: id
        for run in bundle.runs
        if (id := runs.with_times(session, run.created_at, run.finished_at))
    }
    new, ids = [run for run in bundle.runs if run.id not in known], dict(known)
    bisection_ids = {
        part.id: rows.add(session, BisectionRow(**_columns(part), local=True, ready=[])).id
        for part in bundle.bisections
        if any(run.bisection_id == part.id for run in new)
    }
    for run in new:
        links = {
            "confirms_id": run.confirms_id and ids[run.confirms_id],
            "bisection_id": run.bisection_id and bisection_ids[run.bisection_id],
        }
        ids[run.id] = _add_run(session, run, links)

    @cache
    def placed(run_id: int) -> Placed:
        return place(session, runs.get(session, ids[run_id])) or Placed({}, {})

    @cache
    def tracked_before(testbed_id: int) -> Mapping[str, list[TrackedRegression]]:
        return regressions.tracked(session, testbed_id, series.builds(session))

    added = 0
    for part in bundle.regressions:
        case = placed(part.run_id).cases[part.comparison.case]
        others = tracked_before(case.testbed_id).get(case.in_history.name, [])
        added += _add_regression(session, part, case, others, ids)
    with_news = {run.confirms_id or run.id for run in new}
    for suspect in (part for part in bundle.unconfirmed if part.run_id in with_news):
        _add_unconfirmed(session, suspect, placed(suspect.run_id).cases[suspect.case], ids)
    counted = [ids[run.id] for run in new], list(known.values()), added
    return contents.Imported(*counted, formatting.imported(*counted))


def _add_run(session: Session, run: contents.Run, links: Mapping[str, int | None]) -> int:
    cases = sum(len(job.cases) for job in run.jobs)
    if not (2 <= len(run.builds) <= MAX_BUILDS and cases <= MAX_CASES):
        raise ValueError(f"run {run.id} has too many cases, or too few or many builds")
    columns = _columns(run, "jobs") | {"cases": cases, **links}
    row = rows.add(session, RunRow(**columns, local=True, imported=True))
    builds = {build.name: build for build in run.builds}
    for job in run.jobs:
        for environment in job.environments:
            if environment.facts:
                _check_build(builds[environment.build], environment.facts.version)
        _add_job(session, row.id, job)
    ingest.chart(session, row)
    return row.id


def _add_job(session: Session, run_id: int, job: contents.Job) -> None:
    columns = {name: value for name, value in vars(job).items() if hasattr(JobRow, name)}
    id = rows.add(session, JobRow(run_id=run_id, **columns)).id
    runs.add_cases(session, id, job.cases)
    session.add_all(EnvironmentRow(job_id=id, **vars(part)) for part in job.environments)
    for comparison in (*job.comparisons, *job.unlisted_comparisons):
        _check_link(comparison)
    measurements = {(side.case, side.build): side for side in job.measurements}
    results.save_measurements(session, id, job.measurements)
    results.save_samples(session, id, ((measurements[c, b], s) for c, b, s in job.samples))
    results.save_comparisons(session, id, job.comparisons)
    results.save_comparisons(session, id, job.unlisted_comparisons, for_decision=True)
    results.save_reproducers(session, id, job.reproducers)


def _add_regression(
    session: Session,
    part: contents.Regression,
    case: PlacedCase,
    others: Sequence[TrackedRegression],
    run_ids: Mapping[int, int],
) -> bool:
    """Add a regression and return True, unless it is among the case's others."""
    _check_link(part.comparison)
    baseline, candidate = _build(session, part.baseline), _build(session, part.candidate)
    fixed_in = _build(session, part.fixed_in) if part.fixed_in else None
    span = Span(baseline, candidate)
    others = [other for other in others if other.kind == part.kind]
    for other in others:
        row = regressions.get(session, other.id or 0)
        if span_of(other) == span or row.created_at == part.created_at:
            if fixed_in and not (fixed_in.dropped or other.fixed_in):
                row.state, row.fixed_in_id = "fixed", fixed_in.id
                fixes = [event for event in part.events if event.what == "fixed"]
                _add_events(session, row.id, fixes[-1:], run_ids)
            return False
    if any(overlaps(other, span) for other in others if not other.marked_fixed):
        return False
    tracked = TrackedRegression(
        part.kind,
        baseline,
        candidate,
        Check(run_ids[part.run_id], part.comparison),
        fixed_in=fixed_in,
        **{name: getattr(part, name) for name in regressions.SHARED_FIELDS},
    )
    row = regressions.save(session, tracked, case.series_id, case.in_history)
    row.note, row.created_at = part.note, part.created_at
    _add_events(session, row.id, part.events, run_ids)
    return True


def _add_events(
    session: Session, id: int, events: Sequence[contents.Event], run_ids: Mapping[int, int]
) -> None:
    for event in events:
        run_id = run_ids.get(event.run_id or 0)
        session.add(EventRow(regression_id=id, **vars(event) | {"run_id": run_id}))


def _add_unconfirmed(
    session: Session, part: contents.Unconfirmed, case: PlacedCase, run_ids: Mapping[int, int]
) -> None:
    links = {
        "run_id": run_ids[part.run_id],
        "series_id": case.series_id,
        "baseline_id": _build(session, part.baseline).id,
        "candidate_id": _build(session, part.candidate).id,
    }
    columns = _columns(part, "case", "baseline", "candidate") | links
    rows.add_missing(session, UnconfirmedRow, [columns])


def _build(session: Session, part: contents.NamedBuild) -> KnownBuild:
    _check_build(part.request, part.version)
    return series.record_build(session, part.request, part.version, part.git)


def _check_build(request: Build, version: str) -> None:
    """Refuse a build that asks for more than it was, since a later check may repeat the request."""
    is_label, asked, _ = version_key(request.version or version)
    is_other_torch = is_label or asked.release != version_key(version)[1].release
    if request.problem or (request.version and is_other_torch):
        raise ValueError(f"{request.version} is not {version}")
    if request.commit and request != Build.of_commit(request.commit, request.version):
        raise ValueError(f"{request.name} has more settings than its commit")


def _check_link(comparison: Comparison) -> None:
    """Refuse an address other than ours, since reports make a link of it."""
    link = comparison.diagnosis.commits
    if link and not re.fullmatch(rf"{re.escape(COMMITS_URL)}[0-9a-f.]+", link):
        raise ValueError(f"{link} is no link to commits")


def _columns(part: object, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if name not in ("id", *left_out)}
