"""A run as files."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from torchtrend.exports import tables
from torchtrend.exports.markdown import markdown
from torchtrend.exports.reproducer import reproducer
from torchtrend.history import orders, search
from torchtrend.history.orders import Order
from torchtrend.model.deltas import Mark
from torchtrend.runs import reports
from torchtrend.server.api.routes.common import NOT_FOUND, Name, TheService

MEDIA_TYPES = {"csv": "text/csv", "json": "application/json"}

router = APIRouter(tags=["exports"], responses=NOT_FOUND, default_response_class=PlainTextResponse)


@router.get("/runs/{id}/report.md")
def read_markdown(id: int, service: TheService, case: str | None = None) -> Response:
    """The report for an issue or a pull request: of the whole run, or of one `case`."""
    database = service.database
    report = reports.report(database, id) if case is None else reports.of_case(database, id, case)
    text = markdown(database, service.settings, report)
    return Response(text, media_type="text/markdown")


@router.get("/runs/{id}/reproducer.py")
def read_reproducer(id: int, case: str, service: TheService, minimal: bool = False) -> Response:
    """The case, or with `minimal` its blamed op, as one Python file with the commands to run it."""
    text = reproducer(service.database, service.settings, id, case, minimal=minimal)
    return PlainTextResponse(text)


@router.get("/runs/{id}/comparisons.{format}")
def export_comparisons(
    id: int,
    format: tables.Format,
    service: TheService,
    workloads: Name = None,
    show: Mark | None = None,
    sort: Order | None = None,
) -> Response:
    """By default all of them, the worst regression first."""
    found = reports.report(service.database, id, measurements=False).comparisons
    if (cases := search.chosen_in_run(service.database, id, workloads or "")) is not None:
        found = [one for one in found if one.case in cases]
    found = orders.arranged(found, show, sort) if show or sort else found
    return Response(tables.comparisons(found, format), media_type=MEDIA_TYPES[format])


@router.get("/runs/{id}/samples.{format}")
def export_samples(id: int, format: tables.Format, service: TheService) -> Response:
    """Seconds per call of every timed block: in CSV a row for a block, in JSON one for a round."""
    text = tables.table(service.database, id, "samples", format)
    return Response(text, media_type=MEDIA_TYPES[format])
