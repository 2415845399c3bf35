"""Finding the first bad build."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Response

from torchtrend.model.report import Bisection
from torchtrend.runs import bisecting
from torchtrend.server.api.routes.common import NOT_FOUND, PREFIX, AppService, Name, Pager, paging
from torchtrend.server.api.schemas import BisectionRequest, Page
from torchtrend.server.services import submit

router = APIRouter(tags=["bisections"])


@router.post("/bisections", status_code=202)
def start_bisection(body: BisectionRequest, service: AppService, response: Response) -> Bisection:
    """Find the first bad release between two builds, or the first bad nightly if either is one."""
    bisection_id = submit.bisect(service, body)
    response.headers["Location"] = f"{PREFIX}/bisections/{bisection_id}"
    return bisecting.report(service.database, bisection_id)


@router.get("/bisections")
def list_bisections(
    service: AppService, pager: Annotated[Pager, paging(20)], case: Name = None
) -> Page[Bisection]:
    """List bisections, newest first."""
    return pager.fetch(partial(bisecting.newest, service.database, case=case))


@router.get("/bisections/{id}", responses=NOT_FOUND)
def read_bisection(id: int, service: AppService) -> Bisection:
    """Return a bisection. Each of its steps is a run."""
    return bisecting.report(service.database, id)


@router.post("/bisections/{id}/cancel", responses=NOT_FOUND)
def cancel_bisection(id: int, service: AppService) -> Bisection:
    bisecting.cancel(service.database, id)
    return bisecting.report(service.database, id)
