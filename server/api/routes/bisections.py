"""Finding the first bad build."""

from fastapi import APIRouter, Request, Response

from torchtrend.model.report import Bisection
from torchtrend.runs import bisecting
from torchtrend.server.api.routes.common import (
    NOT_FOUND,
    PREFIX,
    Limit,
    Name,
    Offset,
    TheService,
    paged,
)
from torchtrend.server.api.schemas import BisectionRequest, Page
from torchtrend.server.services import submit

router = APIRouter(tags=["bisections"])


@router.post("/bisections", status_code=202)
def start_bisection(body: BisectionRequest, service: TheService, response: Response) -> Bisection:
    """Find the first bad release between two, or where an end is a nightly, the first nightly."""
    bisection_id = submit.bisect(service, body)
    response.headers["Location"] = f"{PREFIX}/bisections/{bisection_id}"
    return bisecting.report(service.database, bisection_id)


@router.get("/bisections")
def list_bisections(
    service: TheService, request: Request, case: Name = None, limit: Limit = 20, offset: Offset = 0
) -> Page[Bisection]:
    """The newest first."""
    found = bisecting.newest(service.database, limit + 1, offset, case=case)
    return paged(request, found, limit, offset)


@router.get("/bisections/{id}", responses=NOT_FOUND)
def read_bisection(id: int, service: TheService) -> Bisection:
    """Each step is a run of its own."""
    return bisecting.report(service.database, id)


@router.post("/bisections/{id}/cancel", responses=NOT_FOUND)
def cancel_bisection(id: int, service: TheService) -> Bisection:
    bisecting.cancel(service.database, id)
    return bisecting.report(service.database, id)
