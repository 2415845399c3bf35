"""Reading across runs: testbeds, any two builds, and findings."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse

from torchtrend.errors import UsageError
from torchtrend.report import FindingKind
from torchtrend.runs.exports.tables import comparisons_csv
from torchtrend.runs.history import beds, findings, names, pairs
from torchtrend.server.routes.common import NOT_FOUND, Limit, Name, Offset, RowId, TheService, paged
from torchtrend.server.schemas import Page, TestbedInfo
from torchtrend.steps import Mark, mark_of

router = APIRouter(tags=["history"], responses=NOT_FOUND)

BuildName = Annotated[str, Query(max_length=1000)]


def _pair(
    service: TheService,
    baseline: BuildName,
    candidate: BuildName,
    testbed: RowId = None,
    workloads: Annotated[str, Query(max_length=1000, description="With commas between.")] = "",
) -> pairs.Pair:
    bed = beds.one(service.database, testbed)
    cases = names.chosen(service.database, bed, workloads)
    if cases == set():
        raise UsageError(f"No case that was measured on {bed.name} matches {workloads!r}.")
    old, new = (bed.names[bed.build(name).id] for name in (baseline, candidate))
    return pairs.compare(service.database, bed, old, new, cases)


ThePair = Annotated[pairs.Pair, Depends(_pair)]


@router.get("/testbeds")
def list_testbeds(service: TheService) -> Page[TestbedInfo]:
    """The one that was used last comes first, and is the default of the routes below."""
    found = beds.every(service.database)
    infos = (TestbedInfo(**vars(bed) | {"builds": list(bed.names.values())}) for bed in found)
    return Page(items=list(infos))


@router.get("/comparisons")
def compare_builds(pair: ThePair) -> pairs.Pair:
    """Any two builds, from all runs that measured them together."""
    return pair


@router.get("/comparisons.csv", response_class=PlainTextResponse)
def export_pair(pair: ThePair, show: Mark | None = None) -> Response:
    found = (one for one in pair.comparisons if show in (None, mark_of(one)))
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
    bed = beds.one(service.database, testbed)
    builds = [bed.build(build)] if build else findings.recent_builds(bed)
    found = [
        one for one in findings.find(service.database, bed, builds) if kind in (None, one.kind)
    ]
    return paged(request, found[offset:], limit, offset)
