"""Starting, reading and cancelling runs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse

from torchtrend.formatting import report_document
from torchtrend.model.report import ACTIVE, Report, ReportDocument, RunOverview
from torchtrend.runs import finish, reports
from torchtrend.server.api.response_cache import CHANGING
from torchtrend.server.api.routes.common import NOT_FOUND, PREFIX, Limit, TheService, here
from torchtrend.server.api.schemas import Job, Lock, Page, RunRequest
from torchtrend.server.services import submit, workers
from torchtrend.store.rows import MAX_ID

router = APIRouter(tags=["runs"])


@router.post("/runs", status_code=202)
def start_run(
    body: RunRequest,
    service: TheService,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> ReportDocument:
    """Queue a run. Sent again with the same `Idempotency-Key`, it gives the same run."""
    run_id = submit.submit(service, body, idempotency_key)
    response.headers["Location"] = f"{PREFIX}/runs/{run_id}"
    return report_document(reports.report(service.database, run_id))


@router.get("/runs")
def list_runs(
    service: TheService,
    request: Request,
    response: Response,
    limit: Limit = 50,
    before: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
) -> Page[RunOverview]:
    """Newest first, without their results."""
    found = reports.overviews(service.database, limit + 1, before)
    response.headers.update(CHANGING if any(run.state in ACTIVE for run in found) else {})
    more = here(request, before=found[limit - 1].id) if len(found) > limit else None
    return Page(items=found[:limit], next=more)


def _report(
    id: int,
    service: TheService,
    response: Response,
    baseline: str | None = None,
    candidate: str | None = None,
) -> Report:
    report = reports.report_of(service.database, id, baseline, candidate)
    response.headers.update(CHANGING if report.state in ACTIVE else {})
    return report


@router.get("/runs/{id}", responses=NOT_FOUND)
def read_run(report: Annotated[Report, Depends(_report)]) -> ReportDocument:
    """The report so far. With `baseline` and `candidate`, it compares those two builds."""
    return report_document(report)


@router.get("/runs/{id}/facts", include_in_schema=False)
def read_facts(report: Annotated[Report, Depends(_report)]) -> Report:
    """Return the typed report for the command line. Its shape may change with any release."""
    return report


@router.get("/runs/{id}/overview", responses=NOT_FOUND)
def read_overview(id: int, service: TheService) -> RunOverview:
    """State and progress without the results: cheap to ask often."""
    return reports.overview(service.database, id)


@router.get("/runs/{id}/jobs", responses=NOT_FOUND)
def list_jobs(id: int, service: TheService) -> Page[Job]:
    return Page(items=workers.jobs_of(service, id))


@router.get("/jobs/{id}/log", responses=NOT_FOUND, response_class=PlainTextResponse)
def read_log(id: int, service: TheService) -> str:
    """Of all attempts, in UTC. What cases printed is in the run's report."""
    return workers.log_of(service, id)


@router.post("/runs/{id}/cancel", responses=NOT_FOUND)
def cancel_run(id: int, service: TheService) -> ReportDocument:
    """Stop a run and keep what it has measured. A run that has ended stays as it is."""
    finish.cancel(service.database, id)
    return report_document(reports.report(service.database, id))


@router.get("/runs/{id}/locks", responses=NOT_FOUND)
def list_locks(id: int, service: TheService) -> Page[Lock]:
    """The exact packages of each environment that the run used."""
    rows = reports.locks(service.database, id)
    return Page(items=[Lock(job=r.job_id, build=r.build, requirements=r.lock or "") for r in rows])
