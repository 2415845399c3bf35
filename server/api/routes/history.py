"""Reading across runs: testbeds, any two builds, and findings."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import PlainTextResponse

from torchtrend import formatting
from torchtrend.errors import UsageError
from torchtrend.exports.tables import comparisons_csv
from torchtrend.history import findings, orders, pairs, search, testbeds
from torchtrend.history.orders import Order
from torchtrend.model.deltas import Mark
from torchtrend.model.findings import FindingKind
from torchtrend.server.api.routes.common import NOT_FOUND, AppService, Name, Pager, paging
from torchtrend.server.api.schemas import Page, PairDocument, TestbedInfo
from torchtrend.store.rows import MAX_ID

router = APIRouter(tags=["history"], responses=NOT_FOUND)

BuildName = Annotated[str, Query(max_length=1000)]
TestbedId = Annotated[int | None, Query(ge=1, le=MAX_ID, alias="testbed")]


def _pair(
    service: AppService,
    baseline: BuildName,
    candidate: BuildName,
    testbed_id: TestbedId = None,
    workloads: Annotated[str, Query(max_length=1000, description="Comma-separated.")] = "",
) -> pairs.Pair:
    database = service.database_of(testbed_id)
    testbed = testbeds.get(database, testbed_id)
    cases = search.matching_cases(database, testbed, workloads)
    if cases == set():
        raise UsageError(f"No case that was measured on {testbed.name} matches {workloads!r}.")
    old, new = (testbed.names[testbed.build(name).id] for name in (baseline, candidate))
    return pairs.compare_builds(database, testbed, old, new, cases)


RequestedPair = Annotated[pairs.Pair, Depends(_pair)]


@router.get("/testbeds")
def list_testbeds(service: AppService) -> Page[TestbedInfo]:
    """List testbeds. The one used last comes first, and is the default of the other routes.

    The shipped reference comes last, and is never the default.
    """
    all_known = [*testbeds.list_all(service.database), *filter(None, [service.reference_testbed])]
    infos = [
        TestbedInfo(
            **vars(known) | {"builds": [*known.names.values()]},
            testbed=known.hardware,
            reference=known is service.reference_testbed,
        )
        for known in all_known
    ]
    return Page(items=infos)


@router.get("/comparisons")
def compare_builds(pair: RequestedPair) -> PairDocument:
    """Compare any two builds, from all the runs that measured both."""
    documents: dict[str, Any] = {
        "decision": formatting.decision_document(pair.decision),
        "comparisons": list(map(formatting.comparison_document, pair.comparisons)),
    }
    return PairDocument(**vars(pair) | documents)


@router.get("/comparisons.csv", response_class=PlainTextResponse)
def export_pair(
    pair: RequestedPair, show: Mark | None = None, sort: Order | None = None
) -> Response:
    comparisons = orders.filter_and_sort(pair.comparisons, show, sort)
    return Response(comparisons_csv(comparisons, pair.testbed), media_type="text/csv")


@router.get("/findings")
def list_findings(
    service: AppService,
    pager: Annotated[Pager, paging(100)],
    testbed_id: TestbedId = None,
    build: Name = None,
    kind: FindingKind | None = None,
) -> Page[findings.FindingInBuilds]:
    """List the findings in one build, or by default in the last releases and the newest build."""
    database = service.database_of(testbed_id)
    testbed = testbeds.get(database, testbed_id)
    builds = [testbed.build(build)] if build else findings.recent_builds(testbed)
    all_kinds = findings.find(database, testbed, builds)
    return pager.slice([finding for finding in all_kinds if kind in (None, finding.kind)])
