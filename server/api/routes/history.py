"""Reading across runs: testbeds, any two builds, and findings."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse

from torchtrend import formatting
from torchtrend.errors import UsageError
from torchtrend.exports.tables import comparisons_csv
from torchtrend.history import findings, orders, pairs, search, testbeds
from torchtrend.history.orders import Order
from torchtrend.model.deltas import Mark
from torchtrend.model.findings import FindingKind
from torchtrend.server.api.routes.common import (
    NOT_FOUND,
    Limit,
    Name,
    Offset,
    RowId,
    TheService,
    paged,
)
from torchtrend.server.api.schemas import Page, PairDocument, TestbedInfo

router = APIRouter(tags=["history"], responses=NOT_FOUND)

BuildName = Annotated[str, Query(max_length=1000)]


def _pair(
    service: TheService,
    baseline: BuildName,
    candidate: BuildName,
    testbed: RowId = None,
    workloads: Annotated[str, Query(max_length=1000, description="With commas between.")] = "",
) -> pairs.Pair:
    known = testbeds.one(service.database, testbed)
    cases = search.chosen(service.database, known, workloads)
    if cases == set():
        raise UsageError(f"No case that was measured on {known.name} matches {workloads!r}.")
    old, new = (known.names[known.build(name).id] for name in (baseline, candidate))
    return pairs.compare_builds(service.database, known, old, new, cases)


ThePair = Annotated[pairs.Pair, Depends(_pair)]


@router.get("/testbeds")
def list_testbeds(service: TheService) -> Page[TestbedInfo]:
    """The one that was used last comes first, and is the default of the routes below."""
    found = testbeds.every(service.database)
    infos = (
        TestbedInfo(**vars(known) | {"testbed": known.hardware, "builds": [*known.names.values()]})
        for known in found
    )
    return Page(items=list(infos))


@router.get("/comparisons")
def compare_builds(pair: ThePair) -> PairDocument:
    """Any two builds, from all runs that measured them together."""
    documents: dict[str, Any] = {
        "decision": formatting.decision_document(pair.decision),
        "comparisons": list(map(formatting.comparison_document, pair.comparisons)),
    }
    return PairDocument(**vars(pair) | documents)


@router.get("/comparisons.csv", response_class=PlainTextResponse)
def export_pair(pair: ThePair, show: Mark | None = None, sort: Order | None = None) -> Response:
    found = orders.arranged(pair.comparisons, show, sort)
    return Response(comparisons_csv(found), media_type="text/csv")


@router.get("/findings")
def list_findings(
    service: TheService,
    request: Request,
    testbed: RowId = None,
    build: Name = None,
    kind: FindingKind | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Page[findings.Known]:
    """In one build, or by default in the last releases and the newest build."""
    known = testbeds.one(service.database, testbed)
    builds = [known.build(build)] if build else findings.recent_builds(known)
    found = [
        one for one in findings.find(service.database, known, builds) if kind in (None, one.kind)
    ]
    return paged(request, found[offset:], limit, offset)
