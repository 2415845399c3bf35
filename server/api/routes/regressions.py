"""Regressions and trends."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request

from torchtrend import formatting
from torchtrend.errors import UsageError
from torchtrend.history import trends
from torchtrend.model.comparisons import Kind
from torchtrend.model.metrics import Metric
from torchtrend.model.regressions import (
    Group,
    Regression,
    RegressionState,
    Unconfirmed,
)
from torchtrend.model.report import RunOverview
from torchtrend.model.trends import Trend
from torchtrend.runs import reports
from torchtrend.server.api.routes.common import (
    NOT_FOUND,
    Limit,
    Name,
    Offset,
    RowId,
    TheService,
    paged,
)
from torchtrend.server.api.schemas import Page, RegressionDocument, Triage
from torchtrend.server.services import submit, triage, triage_changes
from torchtrend.store.regressions import Filter

router = APIRouter(tags=["regressions"])


def _filter(
    service: TheService,
    state: Annotated[list[RegressionState] | None, Query()] = None,
    kind: Kind | None = None,
    op: Name = None,
    case: Annotated[str | None, Query(max_length=1000, description="Or a workload.")] = None,
    device: Literal["cpu", "cuda"] | None = None,
    testbed: RowId = None,
    min_ratio: Annotated[float | None, Query(ge=0, le=1e9)] = None,
    after: Name = None,
    up_to: Name = None,
    metric: Metric | None = None,
) -> Filter:
    wanted = Filter(state or (), kind, op, case, device, testbed, min_ratio, metric=metric)
    return triage.between(service.database, wanted, after, up_to)


Wanted = Annotated[Filter, Depends(_filter)]


@router.get("/regressions")
def list_regressions(
    service: TheService, request: Request, wanted: Wanted, limit: Limit = 100, offset: Offset = 0
) -> Page[Regression]:
    """The worst first. `after` and `up_to` are versions that bound the first bad build."""
    found = triage.find(service.database, wanted, limit=limit + 1, offset=offset)
    return paged(request, found, limit, offset)


@router.get("/regressions/groups")
def list_groups(
    service: TheService, request: Request, wanted: Wanted, limit: Limit = 100, offset: Offset = 0
) -> Page[Group]:
    """The same, with the cases that moved together in one item."""
    return paged(request, triage.groups(service.database, wanted, limit + 1, offset), limit, offset)


@router.get("/regressions/unconfirmed")
def list_unconfirmed(
    service: TheService,
    request: Request,
    testbed: RowId = None,
    run: RowId = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Page[Unconfirmed]:
    """What runs showed, and no check has yet confirmed or refuted."""
    found, _ = triage.unconfirmed(
        service.database, limit + 1, offset, testbed_id=testbed, run_id=run
    )
    return paged(request, found, limit, offset)


@router.get("/regressions/{id}", responses=NOT_FOUND)
def read_regression(id: int, service: TheService) -> RegressionDocument:
    detail = triage.detail(service.database, id)
    comparison = formatting.comparison_document(detail.comparison)
    return RegressionDocument(**vars(detail) | {"comparison": comparison})


@router.patch("/regressions/{id}", responses=NOT_FOUND)
def triage_regression(id: int, body: Triage, service: TheService) -> RegressionDocument:
    """Set the state, the note or both. Each change goes into the history."""
    triage_changes.decide(service.database, id, body.state, body.note)
    return read_regression(id, service)


@router.post("/regressions/{id}/remedies", status_code=202, responses=NOT_FOUND)
def search_for_remedies(id: int, service: TheService) -> RunOverview:
    """Queue a run that measures it again and tries remedies. The regression gets its result."""
    run = submit.measure_again(service, triage.detail(service.database, id), remedies=True)
    return reports.overview(service.database, run)


@router.get("/trends", tags=["trends"])
def list_trends(
    service: TheService,
    case: Name = None,
    op: Name = None,
    testbed: RowId = None,
    last: Limit = trends.DEFAULT_BUILDS,
) -> Page[Trend]:
    """A case's series, one for each testbed and revision; or an op's mean on each testbed."""
    if case is not None and op is None:
        return Page(
            items=trends.of_cases(service.database, case=case, testbed_id=testbed, last=last)
        )
    if op is not None and case is None:
        return Page(items=trends.of_op(service.database, op, testbed, last))
    raise UsageError("Give either case or op. GET /api/v1/workloads lists both.")
