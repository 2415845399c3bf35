"""Regressions and trends."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query

from torchtrend import formatting
from torchtrend.errors import UsageError
from torchtrend.history import testbeds, trends
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import Kind
from torchtrend.model.metrics import Metric
from torchtrend.model.regressions import Group, Regression, RegressionState, Unconfirmed
from torchtrend.model.report import RunOverview
from torchtrend.model.trends import Trend
from torchtrend.runs import reports
from torchtrend.server.api.routes.common import (
    NOT_FOUND,
    AppService,
    Limit,
    Name,
    Pager,
    RowId,
    paging,
)
from torchtrend.server.api.schemas import Page, RegressionDocument, Triage
from torchtrend.server.services import submit, suspects, triage, triage_changes
from torchtrend.store.regressions import Filter

router = APIRouter(tags=["regressions"])


def _filter(
    service: AppService,
    state: Annotated[list[RegressionState] | None, Query()] = None,
    kind: Kind | None = None,
    op: Name = None,
    case: Annotated[str | None, Query(max_length=1000, description="A case or workload.")] = None,
    device: Literal["cpu", "cuda"] | None = None,
    testbed: RowId = None,
    min_ratio: Annotated[float | None, Query(ge=0, le=1e9)] = None,
    after: Name = None,
    up_to: Name = None,
    metric: Metric | None = None,
) -> Filter:
    filters = Filter(state or (), kind, op, case, device, testbed, min_ratio, metric=metric)
    return triage.within_upgrade(service.database_of(testbed), filters, after, up_to)


Filters = Annotated[Filter, Depends(_filter)]
Pages = Annotated[Pager, paging(100)]


@router.get("/regressions")
def list_regressions(service: AppService, filters: Filters, pager: Pages) -> Page[Regression]:
    """List regressions, the worst first. `after` and `up_to` bound the first bad version."""
    return pager.fetch(partial(triage.find, service.database_of(filters.testbed_id), filters))


@router.get("/regressions/groups")
def list_groups(service: AppService, filters: Filters, pager: Pages) -> Page[Group]:
    """List regressions in groups of the cases that got worse together."""
    return pager.fetch(partial(triage.groups, service.database_of(filters.testbed_id), filters))


@router.get("/regressions/unconfirmed")
def list_unconfirmed(
    service: AppService, filters: Filters, pager: Pages, run: RowId = None
) -> Page[Unconfirmed]:
    """List the suspected regressions that no check has confirmed or refuted yet."""
    read = partial(
        suspects.find, service.database_of(filters.testbed_id or run), filters, run_id=run
    )
    return pager.fetch(lambda limit, offset: read(limit, offset)[0])


@router.get("/regressions/{id}", responses=NOT_FOUND)
def read_regression(id: int, service: AppService) -> RegressionDocument:
    detail = triage.detail(service.database_of(id), id)
    documents: dict[str, Any] = {"comparison": formatting.comparison_document(detail.comparison)}
    return RegressionDocument(**vars(detail) | documents)


@router.patch("/regressions/{id}", responses=NOT_FOUND)
def triage_regression(id: int, body: Triage, service: AppService) -> RegressionDocument:
    """Set the state, the note or both. Each change goes into the history."""
    triage_changes.update(service.database_to_change(id), id, body.state, body.note)
    return read_regression(id, service)


@router.post("/regressions/{id}/remedies", status_code=202, responses=NOT_FOUND)
def search_for_remedies(id: int, service: AppService) -> RunOverview:
    """Queue a run that measures a regression again, tries remedies, and updates it."""
    regression = triage.detail(service.database_to_change(id), id)
    run = submit.measure_again(service, regression, remedies=True)
    return reports.overview(service.database, run)


@router.get("/trends", tags=["trends"])
def list_trends(
    service: AppService,
    case: Name = None,
    op: Name = None,
    testbed: RowId = None,
    last: Limit = trends.DEFAULT_BUILDS,
    metric: Metric = "time",
) -> Page[Trend]:
    """Return, for each testbed, a metric of a case across its edits, or its mean over an op.

    The shipped reference is given only if `testbed` names it, or if no other has the trend.
    """
    if (case is None) == (op is None):
        raise UsageError("Give either case or op. GET /api/v1/workloads lists both.")

    def on(known: KnownTestbed) -> list[Trend]:
        database = service.database_of(known.id)
        if testbed not in (None, known.id):
            return []
        if case is not None:
            return [of.trend(metric) for of in trends.of_case(database, known, case, last)]
        return list(filter(None, [trends.of_op(database, known, op or "", metric, last)]))

    items = [trend for known in testbeds.list_all(service.database) for trend in on(known)]
    if not items and (reference := service.reference_testbed):
        items = on(reference)
    return Page(items=items)
