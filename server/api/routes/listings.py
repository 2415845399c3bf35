"""What there is to ask for."""

from functools import lru_cache
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from torchtrend.catalog import Catalog, list_catalog, select
from torchtrend.server.api.routes.common import Limit, Offset, TheService, paged
from torchtrend.server.api.schemas import BuildInfo, CaseInfo, Page, WorkerInfo
from torchtrend.server.services import submit, workers

router = APIRouter()


@router.get("/workloads", tags=["workloads"])
def list_cases(
    service: TheService,
    request: Request,
    selector: Annotated[str, Query(max_length=1000)] = "all",
    device: Literal["cpu", "cuda"] = "cpu",
    limit: Limit = 1000,
    offset: Offset = 0,
) -> Page[CaseInfo]:
    """The cases that runs can ask for. A team's own come first."""
    cases = _described(list_catalog(service.settings.workloads), selector, device)
    return paged(request, cases[offset:], limit, offset)


@lru_cache(maxsize=8)
def _described(catalog: Catalog, selector: str, device: str) -> list[CaseInfo]:
    return list(map(CaseInfo.of, select(catalog, [selector], device)))


@router.get("/builds", tags=["builds"])
def list_builds(
    service: TheService, request: Request, limit: Limit = 1000, offset: Offset = 0
) -> Page[BuildInfo]:
    """Newest first: the index's releases, the named interpreters, and all that were measured."""
    return paged(request, submit.builds(service)[offset:], limit, offset)


@router.get("/workers", tags=["workers"])
def list_workers(service: TheService) -> Page[WorkerInfo]:
    """Those that are alive."""
    return Page(items=workers.alive(service))
