"""What there is to ask for."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from torchtrend.runs.catalog import list_catalog, select
from torchtrend.server.routes.common import Limit, TheService, here
from torchtrend.server.schemas import CaseInfo, Page, WorkerInfo
from torchtrend.store import workers

router = APIRouter()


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
    return Page(items=items, next=here(request, offset=end) if end < len(cases) else None)


@router.get("/workers", tags=["workers"])
def list_workers(service: TheService) -> Page[WorkerInfo]:
    """Those that are alive."""
    with service.database.read() as session:
        rows = workers.alive(session)
        return Page(items=[WorkerInfo.model_validate(row, from_attributes=True) for row in rows])
