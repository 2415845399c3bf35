"""Reading a run as the document that users see."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_json
from sqlalchemy.orm import Session

from torchtrend.catalog.programs import COMMAND_NAME
from torchtrend.diagnosis.differences import differences
from torchtrend.errors import NotFoundError, UsageError, suggest_closest
from torchtrend.history import decision, run_in_history
from torchtrend.history.in_run import comparisons_in_run, gaps_of_run, summary_in_run, typed_command
from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.measurements import Sample
from torchtrend.model.metrics import Metric, Trial
from torchtrend.model.report import ACTIVE, BuildReport, Difference, Report, RunOverview
from torchtrend.runs import progress
from torchtrend.stats.decision import decide
from torchtrend.store import jobs, results, runs, used_ops
from torchtrend.store.database import Database
from torchtrend.store.tables import EnvironmentRow, RunRow

Met = tuple[str, BuildFacts | None, str | None]

KEPT_OVERVIEWS = 1000


def report(database: Database, run_id: int, *, measurements: bool = True) -> Report:
    with database.read() as session:
        return _report(session, runs.get(session, run_id), measurements)


def report_of(
    database: Database, run_id: int, baseline: str | None, candidate: str | None
) -> Report:
    """Return the report on any two builds of the run, or with neither given, on its own pairs."""
    if baseline is None and candidate is None:
        return report(database, run_id)
    if baseline is None or candidate is None:
        raise UsageError("Give both baseline and candidate, or neither.")
    with database.read() as session:
        run = runs.get(session, run_id)
        names = [build.name for build in run.builds]
        for name in (baseline, candidate):
            if name not in names:
                hint = suggest_closest(name, names) or f" It has {', '.join(names)}."
                raise UsageError(f"Run {run_id} has no build named {name!r}.{hint}")
        whole = _report(session, run, True)
        comparisons = comparisons_in_run(session, run, baseline, candidate)
        return replace(
            whole,
            comparisons=_worst_first(session, comparisons),
            decision=decision.of_pair(session, run, baseline, candidate, comparisons),
            summaries=[summary_in_run(session, run, baseline, candidate)],
            differences=_differences(run, whole.builds, [(baseline, candidate)], comparisons),
        )


def of_case(database: Database, run_id: int, case: str) -> Report:
    """Return the report as if the run had measured nothing but this case."""
    whole = report(database, run_id, measurements=False)
    if not (comparisons := [item for item in whole.comparisons if item.case == case]):
        raise NotFoundError(f"Run {run_id} has no comparison of {case!r}.")
    findings = [item for item in whole.findings if item.case == case]
    with database.read() as session:
        gaps = gaps_of_run(session, runs.get(session, run_id), *comparisons[0].pair)
    decided = decide(*comparisons[0].pair, comparisons[:1], 1, gaps)
    return replace(
        whole, decision=decided, cases=1, comparisons=comparisons, findings=findings, summaries=[]
    )


def samples(database: Database, run_id: int, of: Comparison) -> dict[str, list[Sample]]:
    """Return the samples behind a comparison by build, the baseline first."""
    by_build: dict[str, list[Sample]] = {of.baseline: [], of.candidate: []}
    with database.read() as session:
        runs.require_samples(runs.get(session, run_id))
        for _, build, sample in results.samples(session, run_id, results.Only([of.case], by_build)):
            by_build[build].append(sample)
    return by_build


def trials(
    database: Database, run_id: int, of: Comparison, metric: Metric
) -> dict[str, list[Trial]]:
    """Return the trials behind a comparison by build, the baseline first."""
    with database.read() as session:
        measurements = results.measurements(session, run_id, results.Only([of.case], of.pair))
    by_build = {side.build: side.trials.get(metric, []) for side in measurements}
    return {build: by_build[build] for build in of.pair}


def in_history(database: Database, run_id: int) -> run_in_history.RunInHistory:
    with database.read() as session:
        return run_in_history.read(session, run_id)


def overview(database: Database, run_id: int) -> RunOverview:
    with database.read() as session:
        return _overviews(session, [runs.get(session, run_id).id])[0]


def as_json(document: object) -> str:
    """Return a document as JSON, with the same values as the API gives."""
    return to_json(document, indent=2).decode() + "\n"


def overviews(
    database: Database,
    limit: int,
    before: int | None = None,
    *,
    checks: bool = True,
    active: bool = True,
) -> list[RunOverview]:
    with database.read() as session:
        ids = runs.newest_ids(session, limit, before, checks=checks, active=active)
        return _overviews(session, ids)


def active_overviews(database: Database, limit: int, offset: int = 0) -> list[RunOverview]:
    with database.read() as session:
        return _overviews(session, runs.active_ids(session, limit, offset))


def decisions(database: Database, listed: Sequence[RunOverview]) -> dict[int, Decision]:
    """Return the decisions of those of the runs that have ended, by their ids."""
    ended = [run.id for run in listed if run.state not in ACTIVE]
    with database.read() as session:
        stored = runs.decisions(session, ended)
        return {
            id: stored.get(id) or decision.of_run(session, runs.get(session, id)) for id in ended
        }


def checks(database: Database, run_id: int) -> list[RunOverview]:
    with database.read() as session:
        return _overviews(session, sorted(check.id for check in runs.checks(session, run_id)))


def activity(database: Database) -> tuple[int, int]:
    """Return how many runs are being measured, and how many wait."""
    with database.read() as session:
        measuring = len(set(jobs.runs_of_workers(session).values()))
        return measuring, runs.count_active(session) - measuring


def pending_run(database: Database, builds: Sequence[str]) -> int | None:
    """Return a run of the service that has these builds and has not been reviewed yet."""
    with database.read() as session:
        for run in runs.unreviewed(session):
            names = {b.name if b.commit else b.version or b.alias or b.name for b in run.builds}
            if set(builds) <= names:
                return run.id
    return None


def is_reviewed(database: Database, run_id: int) -> bool:
    with database.read() as session:
        return not runs.get(session, run_id).unreviewed


def locks(database: Database, run_id: int) -> list[EnvironmentRow]:
    with database.read() as session:
        runs.get(session, run_id)
        return [row for row in results.environments(session, run_id) if row.lock is not None]


def _report(session: Session, run: RunRow, measurements: bool) -> Report:
    run_jobs = jobs.of_run(session, run.id)
    notes = [note for job in run_jobs for note in (*job.notes, job.error)]
    overview = _overview(session, run, results.builds_met(session, [run.id])[run.id])
    pairs = run.options.pairs([build.name for build in overview.builds if not build.error])
    comparisons = results.comparisons(session, run.id)
    return Report(
        **vars(overview),
        decision=decision.of_run(session, run, comparisons),
        cases=results.count_cases(session, run.id),
        notes=[note for note in dict.fromkeys(notes) if note and note != run.error],
        summaries=run.summaries,
        comparisons=_worst_first(session, comparisons),
        differences=_differences(run, overview.builds, pairs, comparisons),
        findings=[finding for job in run_jobs for finding in job.findings],
        measurements=results.measurements(session, run.id) if measurements else [],
    )


def _differences(
    run: RunRow,
    builds: Sequence[BuildReport],
    pairs: Sequence[tuple[str, str]],
    comparisons: Sequence[Comparison],
) -> list[Difference]:
    devices = {run.options.as_run_by(c.program).device_type for c in comparisons if c.program}
    kind = "cuda" if "cuda" in devices else run.options.device_type
    named = {build.name: build for build in builds}
    return [item for old, new in pairs for item in differences(named[old], named[new], kind)]


def _worst_first(session: Session, comparisons: list[Comparison]) -> list[Comparison]:
    return sorted(used_ops.with_users(session, comparisons), key=lambda comparison: comparison.rank)


def _overviews(session: Session, ids: Sequence[int]) -> list[RunOverview]:
    """Return the overviews. Those of runs that have ended never change, so readers share them."""
    memo = session.info.get("memo", {})
    if len(ended := memo.setdefault("overviews", {})) > KEPT_OVERVIEWS:
        ended = memo["overviews"] = {}
    by_id = {id: ended[id] for id in ids if id in ended}
    if missing := [id for id in ids if id not in by_id]:
        met = results.builds_met(session, missing)
        for run in runs.with_ids(session, missing):
            by_id[run.id] = _overview(session, run, met[run.id])
        ended |= {id: by_id[id] for id in missing if by_id[id].state not in ACTIVE}
    return [by_id[id] for id in ids]


def _overview(session: Session, run: RunRow, met: Sequence[Met]) -> RunOverview:
    active = jobs.of_run(session, run.id) if run.state in ACTIVE else []
    typed = typed_command(session, run.id) if COMMAND_NAME in run.selectors else None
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
        progress=progress.sentence(session, run, active) if active else None,
        seconds_left=progress.seconds_left(active),
        share_done=progress.share_done(active),
        waiting=bool(active) and all(job.state != "running" for job in active),
        bisection=run.bisection_id,
        regression=run.regression_id,
        imported=run.imported,
        command=typed.description if typed else None,
        project=Path(typed.project).name if typed and typed.project else None,
        error=run.error,
        created_at=run.created_at,
        finished_at=run.finished_at,
    )


def _build(build: Build, met: Sequence[Met]) -> BuildReport:
    error = next((error for name, _, error in met if name == build.name and error), build.problem)
    facts = next((facts for name, facts, _ in met if name == build.name and facts), None)
    if facts is None:
        return BuildReport(build.name, build.version, error=error, settings=build.settings.shown)
    return BuildReport(build.name, **vars(facts), error=error, settings=build.settings.shown)
