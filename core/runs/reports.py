"""Reading a run as the document that users see."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json
from sqlalchemy.orm import Session

from torchtrend.analysis.comparisons import compare
from torchtrend.analysis.differences import differences
from torchtrend.builds import Build
from torchtrend.errors import NotFoundError, UsageError, closest
from torchtrend.report import ACTIVE, BuildReport, Comparison, Difference, Report, RunOverview
from torchtrend.runs import concluding, queue
from torchtrend.store import jobs, results, runs, workers
from torchtrend.store.database import Database
from torchtrend.store.tables import EnvironmentRow, JobRow, RunRow


def report(database: Database, run_id: int) -> Report:
    with database.read() as session:
        return _report(session, runs.get(session, run_id))


def report_of(
    database: Database, run_id: int, baseline: str | None, candidate: str | None
) -> Report:
    """Any two builds of the run, from its raw samples. With neither, the run's own pairs."""
    if baseline is None and candidate is None:
        return report(database, run_id)
    if baseline is None or candidate is None:
        raise UsageError("Give both baseline and candidate, or neither.")
    with database.read() as session:
        run = runs.get(session, run_id)
        names = [build.name for build in run.builds]
        for name in (baseline, candidate):
            if name not in names:
                hint = closest(name, names) or f" It has {', '.join(names)}."
                raise UsageError(f"Run {run_id} has no build named {name!r}.{hint}")
        whole = _report(session, run)
        cases, records = results.cases(session, run_id), results.records(session, run_id)
        stored = {one.key: one for one in whole.comparisons}
        summaries = {(one.baseline, one.candidate): one for one in whole.summaries}
        if (baseline, candidate) not in summaries:
            require_samples(run)
        comparisons = [
            stored.get((case.name, baseline, candidate))
            or compare(case, one, other, run.options.threshold_of(case.name))
            for _, case in cases
            if (one := records.get((case.name, baseline)))
            and (other := records.get((case.name, candidate)))
        ]
        summary = summaries.get((baseline, candidate))
        summary = summary or concluding.summary(baseline, candidate, cases, records)
        return replace(
            whole,
            comparisons=_worst_first(comparisons),
            summaries=[summary],
            differences=_differences(run, whole.builds, [(baseline, candidate)]),
        )


def require_samples(run: RunRow) -> None:
    if run.pruned:
        raise NotFoundError(
            f"The raw samples of run {run.id} have outlived TORCHTREND_KEEP_SAMPLES_DAYS."
        )


def overview(database: Database, run_id: int) -> RunOverview:
    with database.read() as session:
        return _overview(session, runs.get(session, run_id), jobs.of_run(session, run_id))


def as_json(document: object) -> str:
    """The same values as the API gives."""
    return to_json(document, indent=2).decode() + "\n"


def overviews(database: Database, limit: int, before: int | None = None) -> list[RunOverview]:
    with database.read() as session:
        return [
            _overview(session, run, jobs.of_run(session, run.id))
            for run in runs.newest(session, limit, before)
        ]


def locks(database: Database, run_id: int) -> list[EnvironmentRow]:
    with database.read() as session:
        runs.get(session, run_id)
        return [row for row in results.environments(session, run_id) if row.lock is not None]


def _report(session: Session, run: RunRow) -> Report:
    its_jobs = jobs.of_run(session, run.id)
    notes = [note for job in its_jobs for note in (*job.notes, job.error)]
    overview = _overview(session, run, its_jobs)
    pairs = run.options.pairs([build.name for build in overview.builds if not build.error])
    return Report(
        **vars(overview),
        cases=results.count_cases(session, run.id),
        notes=[note for note in dict.fromkeys(notes) if note and note != run.error],
        summaries=run.summaries,
        comparisons=_worst_first(results.comparisons(session, run.id)),
        differences=_differences(run, overview.builds, pairs),
        findings=[finding for job in its_jobs for finding in job.findings],
        measurements=results.measurements(session, run.id),
    )


def _differences(
    run: RunRow, builds: Sequence[BuildReport], pairs: Sequence[tuple[str, str]]
) -> list[Difference]:
    named, kind = {build.name: build for build in builds}, run.options.device_type
    return [found for one, other in pairs for found in differences(named[one], named[other], kind)]


def _worst_first(comparisons: list[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda comparison: comparison.rank)


def _overview(session: Session, run: RunRow, its_jobs: Sequence[JobRow]) -> RunOverview:
    met = results.environments(session, run.id)
    return RunOverview(
        id=run.id,
        state=run.state,
        device=run.options.device,
        testbed=run.testbed,
        builds=[_build(build, met) for build in run.builds],
        workloads=run.selectors,
        pool=run.pool,
        threshold=run.options.threshold,
        confirms=run.confirms_id,
        watch=run.watch_id,
        progress=_progress(session, run, its_jobs) if run.state in ACTIVE else None,
        error=run.error,
        created_at=run.created_at,
        finished_at=run.finished_at,
    )


def _build(build: Build, met: Sequence[EnvironmentRow]) -> BuildReport:
    rows = [row for row in met if row.build == build.name]
    error = next((row.error for row in rows if row.error), build.problem)
    facts = next((row.facts for row in rows if row.facts), None)
    if facts is None:
        return BuildReport(build.name, build.version, error=error)
    return BuildReport(build.name, **vars(facts), error=error)


def _progress(session: Session, run: RunRow, its_jobs: Sequence[JobRow]) -> str:
    for number, job in enumerate(its_jobs, 1):
        if job.state == "running":
            part = f"Job {number} of {len(its_jobs)}: " if len(its_jobs) > 1 else ""
            return part + (job.progress or "Starting")
    if run.local or any(queue.serves(worker, run) for worker in workers.alive(session)):
        return "Waiting for its turn"
    return lacking_worker(run)


def lacking_worker(run: RunRow) -> str:
    pool = f" --pool {run.pool}" if run.pool else ""
    needs = f" on {run.testbed}" if run.testbed else ""
    if not run.testbed and run.options.threads > 1:
        needs = f" with {run.options.threads} cores"
    command = f"torchtrend worker --device {run.options.device}{pool}"
    return f"Waiting for a worker{needs}. Start one with: {command}"
