"""Gathering runs from a database into a bundle."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from torchtrend.bundles import contents, packing
from torchtrend.errors import UsageError
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.report import ACTIVE
from torchtrend.runs.masking import secrets_in
from torchtrend.settings import Settings
from torchtrend.store import bisections, jobs, regressions, results, rows, runs, series
from torchtrend.store.database import Database
from torchtrend.store.tables import (
    CaseRow,
    ComparisonRow,
    EnvironmentRow,
    JobRow,
    MeasurementRow,
    RegressionRow,
    ReproducerRow,
    RunRow,
    SampleRow,
    SeriesRow,
    UnconfirmedRow,
)

Part = TypeVar("Part")


def gather(database: Database, settings: Settings, run_ids: Collection[int]) -> contents.Bundle:
    """Return these runs, or else all that have ended, with their checks and what those found."""
    with database.read() as session:
        chosen = _with_relatives(session, _choose(session, run_ids))
        ids, builds = {run.id for run in chosen}, series.builds(session)
        searches = [bisections.get(session, id) for id in {r.bisection_id for r in chosen} if id]
        confirmed = regressions.cited_from(session, ids)
        bundle = contents.Bundle(
            runs=[_run(session, run) for run in chosen],
            bisections=[_copy(contents.Bisection, row) for row in searches],
            regressions=[_regression(session, row, builds) for row in confirmed],
            unconfirmed=[
                _unconfirmed(session, row, builds)
                for row in rows.list_all(session, UnconfirmedRow)
                if row.run_id in ids and not runs.get(session, row.run_id).unreviewed
            ],
        )
    return _without_secrets(bundle, settings)


def _choose(session: Session, run_ids: Collection[int]) -> Sequence[RunRow]:
    if not run_ids:
        if ended := [run for run in rows.list_all(session, RunRow) if _has_ended(session, run)]:
            return ended
        raise UsageError("No run has ended yet. Make one with `torchtrend compare`.")
    named = [runs.get(session, id) for id in run_ids]
    for run in (run for run in named if not _has_ended(session, run)):
        what = f"Run {run.id}" if run.state in ACTIVE else f"The bisection of run {run.id}"
        raise UsageError(f"{what} has not ended. Wait for it, or cancel it.")
    return named


def _has_ended(session: Session, run: RunRow) -> bool:
    """True if the run has ended, and so has any bisection that it is a step of."""
    whole = bisections.get(session, run.bisection_id) if run.bisection_id else run
    return run.state not in ACTIVE and whole.state not in ACTIVE


def _with_relatives(session: Session, chosen: Sequence[RunRow]) -> list[RunRow]:
    """Add the runs that these check, all checks that have ended, and the steps of bisections."""
    ids = {run.confirms_id or run.id for run in chosen}
    ids |= {check.id for id in ids for check in runs.checks(session, id)}
    for bisection_id in {run.bisection_id for run in chosen if run.bisection_id}:
        ids |= {step.id for step in bisections.steps(session, bisection_id)}
    related = (runs.get(session, id) for id in sorted(ids))
    return [run for run in related if run.state not in ACTIVE]


def _run(session: Session, run: RunRow) -> contents.Run:
    return _copy(contents.Run, run, jobs=[_job(session, j) for j in jobs.of_run(session, run.id)])


def _job(session: Session, job: JobRow) -> contents.Job:
    def stored(table: type[results.JobPart]) -> Sequence[results.JobPart]:
        return results.of_job(session, table, job.id)

    comparisons = stored(ComparisonRow)
    return _copy(
        contents.Job,
        job,
        cases=[row.case for row in sorted(stored(CaseRow), key=lambda row: row.position)],
        environments=[_copy(contents.Environment, row) for row in stored(EnvironmentRow)],
        measurements=[row.measurement for row in stored(MeasurementRow)],
        samples=[(row.case, row.build, row.sample) for row in stored(SampleRow)],
        comparisons=[row.comparison for row in comparisons if not row.for_decision],
        unlisted_comparisons=[row.comparison for row in comparisons if row.for_decision],
        reproducers={row.case: row.program for row in stored(ReproducerRow)},
    )


def _regression(
    session: Session, row: RegressionRow, builds: Mapping[int, KnownBuild]
) -> contents.Regression:
    return _copy(
        contents.Regression,
        row,
        **_ends(row, builds),
        fixed_in=row.fixed_in_id and _copy(contents.NamedBuild, builds[row.fixed_in_id]),
        events=[_copy(contents.Event, event) for event in regressions.history(session, row.id)],
    )


def _unconfirmed(
    session: Session, row: UnconfirmedRow, builds: Mapping[int, KnownBuild]
) -> contents.Unconfirmed:
    case = session.get_one(SeriesRow, row.series_id).name_in_runs
    return _copy(contents.Unconfirmed, row, case=case, **_ends(row, builds))


def _ends(
    row: RegressionRow | UnconfirmedRow, builds: Mapping[int, KnownBuild]
) -> dict[str, contents.NamedBuild]:
    ids = {"baseline": row.baseline_id, "candidate": row.candidate_id}
    return {end: _copy(contents.NamedBuild, builds[id]) for end, id in ids.items()}


def _copy(kind: type[Part], row: object, **given: Any) -> Part:
    """Return a part of a bundle, with the fields that are not given taken from a row."""
    names = (field.name for field in fields(kind) if field.name not in given)  # type: ignore[arg-type]
    return kind(**{name: getattr(row, name) for name in names}, **given)


def _without_secrets(bundle: contents.Bundle, settings: Settings) -> contents.Bundle:
    """Mask every text again, since a release before 0.2.0 stored secrets as they were typed.

    Names stay whole, even where a weak password such as "torchtrend" is a part of them.
    """
    builds = [build for run in bundle.runs for build in run.builds]
    cases = [case for run in bundle.runs for job in run.jobs for case in job.cases]
    mask = cache((settings.secrets() | secrets_in(builds, cases)).mask)
    names = packing.words_of_the_format().union(*map(_names_of, cases))
    return packing.with_values(
        bundle, lambda value: mask(value) if type(value) is str and value not in names else value
    )


def _names_of(case: Case) -> set[object]:
    """Return the values that identify a case, but for those in which a team may put a secret."""
    if not case.built_in:
        return {case.workload}
    parts = case.name, case.workload, case.variant, case.op, case.family, case.source
    return {*parts, *case.params, *case.params.values()}
