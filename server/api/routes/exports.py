"""Exporting a run as Markdown, a reproducer, CSV or JSON."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from torchtrend.exports import tables
from torchtrend.exports.markdown import markdown
from torchtrend.exports.reproducer import reproducer
from torchtrend.history import orders, search
from torchtrend.history.orders import Order
from torchtrend.model.deltas import Mark
from torchtrend.runs import reports
from torchtrend.server.api.routes.common import NOT_FOUND, AppService, Name

MEDIA_TYPES = {"csv": "text/csv", "json": "application/json"}

router = APIRouter(tags=["exports"], responses=NOT_FOUND, default_response_class=PlainTextResponse)


@router.get("/runs/{id}/report.md")
def read_markdown(id: int, service: AppService, case: str | None = None) -> Response:
    """Return the report of a run, or of one `case`, as Markdown for an issue or a pull request."""
    database = service.database_of(id)
    report = reports.report(database, id) if case is None else reports.of_case(database, id, case)
    text = markdown(database, service.settings, report)
    return Response(text, media_type="text/markdown")


@router.get("/runs/{id}/reproducer.py")
def read_reproducer(id: int, case: str, service: AppService, minimal: bool = False) -> Response:
    """Return a Python file that reproduces the case, or with `minimal` only its blamed op."""
    text = reproducer(service.database_of(id), service.settings, id, case, minimal=minimal)
    return PlainTextResponse(text)


@router.get("/runs/{id}/comparisons.{format}")
def export_comparisons(
    id: int,
    format: tables.Format,
    service: AppService,
    workloads: Name = None,
    show: Mark | None = None,
    sort: Order | None = None,
) -> Response:
    """Return the run's comparisons. By default all are included, the worst first."""
    database = service.database_of(id)
    report = reports.report(database, id, measurements=False)
    comparisons = report.comparisons
    if (cases := search.matching_cases_in_run(database, id, workloads or "")) is not None:
        comparisons = [comparison for comparison in comparisons if comparison.case in cases]
    if show or sort:
        comparisons = orders.filter_and_sort(comparisons, show, sort)
    text = tables.comparisons(comparisons, report.testbed, format)
    return Response(text, media_type=MEDIA_TYPES[format])


@router.get("/runs/{id}/samples.{format}")
def export_samples(id: int, format: tables.Format, service: AppService) -> Response:
    """Return the seconds per call of all timed blocks. CSV has a row a block, JSON one a round."""
    text = tables.table(service.database_of(id), id, "samples", format)
    return Response(text, media_type=MEDIA_TYPES[format])
