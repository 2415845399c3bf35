"""Listing the cases, builds and workers that a run can use."""

from functools import lru_cache
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from torchtrend.catalog import Catalog, select
from torchtrend.server.api.routes.common import AppService, Pager, paging
from torchtrend.server.api.schemas import BuildInfo, CaseInfo, Page, WorkerInfo
from torchtrend.server.services import workers

router = APIRouter()


@router.get("/workloads", tags=["workloads"])
def list_cases(
    service: AppService,
    pager: Annotated[Pager, paging(1000)],
    selector: Annotated[str, Query(max_length=1000)] = "all",
    device: Literal["cpu", "cuda"] = "cpu",
) -> Page[CaseInfo]:
    """List the cases that a run can select. The team's own come first."""
    return pager.slice(_case_infos(service.catalog, selector, device))


@lru_cache(maxsize=8)
def _case_infos(catalog: Catalog, selector: str, device: str) -> list[CaseInfo]:
    return [CaseInfo(**vars(case), case=case.name) for case in select(catalog, [selector], device)]


@router.get("/builds", tags=["builds"])
def list_builds(service: AppService, pager: Annotated[Pager, paging(1000)]) -> Page[BuildInfo]:
    """List the index's releases, the named interpreters and all measured builds, newest first."""
    return pager.slice(service.available_builds.builds())


@router.get("/workers", tags=["workers"])
def list_workers(service: AppService) -> Page[WorkerInfo]:
    """List the workers that are alive."""
    return Page(items=workers.alive(service))
