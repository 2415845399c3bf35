"""The REST routes under /api/v1."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from torchtrend.errors import UsageError
from torchtrend.report import Report, RunOverview
from torchtrend.runs import concluding, reports
from torchtrend.runs.catalog import list_catalog, select
from torchtrend.server import actions
from torchtrend.server.actions import Service
from torchtrend.server.schemas import CaseInfo, Lock, Page, Refusal, RunRequest, WorkerInfo
from torchtrend.store import workers
from torchtrend.store.runs import MAX_ID

PREFIX = "/api/v1"
NOT_FOUND: dict[int | str, dict[str, Any]] = {404: {"model": Refusal}}

router = APIRouter(prefix=PREFIX, responses={422: {"model": Refusal}})


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=1000)]


@router.post("/runs", status_code=202, tags=["runs"])
def start_run(
    body: RunRequest,
    service: TheService,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Report:
    """Queue a run. Sent again with the same `Idempotency-Key`, it gives the same run."""
    run_id = actions.submit(service, body, idempotency_key)
    response.headers["Location"] = f"{PREFIX}/runs/{run_id}"
    return reports.report(service.database, run_id)


@router.get("/runs", tags=["runs"])
def list_runs(
    service: TheService,
    request: Request,
    limit: Limit = 50,
    before: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
) -> Page[RunOverview]:
    """Newest first, without their results."""
    found = reports.overviews(service.database, limit + 1, before)
    more = _here(request, before=found[limit - 1].id) if len(found) > limit else None
    return Page(items=found[:limit], next=more)


@router.get("/runs/{id}", tags=["runs"], responses=NOT_FOUND)
def read_run(
    id: int, service: TheService, baseline: str | None = None, candidate: str | None = None
) -> Report:
    """The report so far. With `baseline` and `candidate`, it compares those two builds."""
    if baseline is None and candidate is None:
        return reports.report(service.database, id)
    if baseline is None or candidate is None:
        raise UsageError("Give both baseline and candidate, or neither.")
    return reports.pair_report(service.database, id, baseline, candidate)


@router.post("/runs/{id}/cancel", tags=["runs"], responses=NOT_FOUND)
def cancel_run(id: int, service: TheService) -> Report:
    """Stop a run and keep what it has measured. A run that has ended stays as it is."""
    concluding.cancel(service.database, id)
    return reports.report(service.database, id)


@router.get("/runs/{id}/locks", tags=["runs"], responses=NOT_FOUND)
def list_locks(id: int, service: TheService) -> Page[Lock]:
    """The exact packages of each environment that the run used."""
    rows = reports.locks(service.database, id)
    return Page(items=[Lock(job=r.job_id, build=r.build, requirements=r.lock or "") for r in rows])


@router.get("/workloads", tags=["workloads"])
def list_cases(
    service: TheService,
    request: Request,
    selector: Annotated[str, Query(max_length=1000)] = "all",
    device: Literal["cpu", "cuda"] = "cpu",
    limit: Limit = 1000,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Page[CaseInfo]:
    """The cases that runs can ask for. A team's own come first."""
    cases = select(list_catalog(service.settings.workloads), [selector], device)
    end = offset + limit
    items = [CaseInfo(case=case.name, **vars(case)) for case in cases[offset:end]]
    return Page(items=items, next=_here(request, offset=end) if end < len(cases) else None)


@router.get("/workers", tags=["workers"])
def list_workers(service: TheService) -> Page[WorkerInfo]:
    """Those that are alive."""
    with service.database.read() as session:
        rows = workers.alive(session)
        return Page(items=[WorkerInfo.model_validate(row, from_attributes=True) for row in rows])


def _here(request: Request, **changes: int) -> str:
    url = request.url.include_query_params(**changes)
    return f"{url.path}?{url.query}"
