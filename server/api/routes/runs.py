"""Starting, reading and cancelling runs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import PlainTextResponse

from torchtrend.formatting import decision_document, report_document
from torchtrend.model.report import ACTIVE, ListedRun, Report, ReportDocument, RunOverview
from torchtrend.runs import finish, reports
from torchtrend.server.api.response_cache import NO_STORE
from torchtrend.server.api.routes.common import (
    NOT_FOUND,
    PREFIX,
    AppService,
    Limit,
    RowId,
    url_with,
)
from torchtrend.server.api.schemas import Job, Lock, Page, RunRequest
from torchtrend.server.services import submit, workers

router = APIRouter(tags=["runs"])


@router.post("/runs", status_code=202)
def start_run(
    body: RunRequest,
    service: AppService,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> ReportDocument:
    """Queue a run. A repeated request with the same `Idempotency-Key` returns the same run."""
    run_id = submit.submit(service, body, idempotency_key)
    response.headers["Location"] = f"{PREFIX}/runs/{run_id}"
    return report_document(reports.report(service.database, run_id))


@router.get("/runs")
def list_runs(
    service: AppService,
    request: Request,
    response: Response,
    limit: Limit = 50,
    before: RowId = None,
) -> Page[ListedRun]:
    """List runs with their decisions but without their results, newest first."""
    runs = reports.overviews(service.database, limit + 1, before)
    response.headers.update(NO_STORE if any(run.state in ACTIVE for run in runs) else {})
    next_url = url_with(request, before=runs[limit - 1].id) if len(runs) > limit else None
    decided = reports.decisions(service.database, runs[:limit])
    documents = {id: decision_document(decision) for id, decision in decided.items()}
    items = [ListedRun(**vars(run), decision=documents.get(run.id)) for run in runs[:limit]]
    return Page(items=items, next=next_url)


def _report(
    id: int,
    service: AppService,
    response: Response,
    baseline: str | None = None,
    candidate: str | None = None,
) -> Report:
    report = reports.report_of(service.database_of(id), id, baseline, candidate)
    response.headers.update(NO_STORE if report.state in ACTIVE else {})
    return report


@router.get("/runs/{id}", responses=NOT_FOUND)
def read_run(report: Annotated[Report, Depends(_report)]) -> ReportDocument:
    """Return the report so far. With `baseline` and `candidate`, compare those two builds."""
    return report_document(report)


@router.get("/runs/{id}/facts", include_in_schema=False)
def read_facts(report: Annotated[Report, Depends(_report)]) -> Report:
    """Return the typed report for the command line. Its shape may change with any release."""
    return report


@router.get("/runs/{id}/overview", responses=NOT_FOUND)
def read_overview(id: int, service: AppService) -> RunOverview:
    """Return a run's state and progress without its results. It is cheap to poll."""
    return reports.overview(service.database_of(id), id)


@router.get("/runs/{id}/jobs", responses=NOT_FOUND)
def list_jobs(id: int, service: AppService) -> Page[Job]:
    return Page(items=workers.run_jobs(service, id))


@router.get("/jobs/{id}/log", responses=NOT_FOUND, response_class=PlainTextResponse)
def read_log(id: int, service: AppService) -> str:
    """Return the log of all attempts, with times in UTC. The cases' output is in the report."""
    return workers.job_log(service, id)


@router.post("/runs/{id}/cancel", responses=NOT_FOUND)
def cancel_run(id: int, service: AppService) -> ReportDocument:
    """Stop a run and keep what it has measured. A run that has ended stays as it is."""
    finish.cancel(service.database_to_change(id), id)
    return report_document(reports.report(service.database, id))


@router.get("/runs/{id}/locks", responses=NOT_FOUND)
def list_locks(id: int, service: AppService) -> Page[Lock]:
    """List the exact packages of each environment that the run used."""
    rows = reports.locks(service.database_of(id), id)
    locks = [Lock(job=row.job_id, build=row.build, requirements=row.lock or "") for row in rows]
    return Page(items=locks)
