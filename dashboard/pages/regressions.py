"""The page that lists regressions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, reference, tables
from torchtrend.dashboard.parts.layout import Page, button_link, heading, lead, link, note, panel
from torchtrend.dashboard.parts.paging import fetch_page
from torchtrend.dashboard.visit import NoHistory, Visit, address
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import UNFIXED, GroupSummary, RegressionState
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

STATE_FILTERS: dict[str, Sequence[RegressionState]] = {
    "": UNFIXED,
    **{state: [state] for state in get_args(RegressionState)},
    "all": [],
}


def page(visit: Visit) -> Page:
    if not (visit.own_testbeds or visit.on_reference):
        raise NoHistory
    query = _parse_filter(visit)
    header = _header(visit, replace(query, states=()))
    unconfirmed = tables.unconfirmed_panel(visit, query)
    return Page("Regressions", [header, _toolbar(visit), unconfirmed, _list(visit, query)])


def _parse_filter(visit: Visit) -> Filter:
    min_ratio = visit.get("min_ratio")
    query = Filter(
        states=STATE_FILTERS.get(visit.get("state"), UNFIXED),
        op=visit.get("op") or None,
        testbed_id=visit.number("testbed") or None,
        min_ratio=float(min_ratio) if min_ratio.replace(".", "", 1).isdecimal() else None,
        cases=triage.matching_cases(visit.database, visit.get("q")),
        metric=next((name for name in METRICS if name == visit.get("metric")), None),
    )
    return triage.within_upgrade(visit.database, query, visit.get("after"), visit.get("up_to"))


def _header(visit: Visit, query: Filter) -> Component:
    scope = reference.what_was_checked(visit)
    if not (counts := triage.count(visit.database, query)):
        return heading(f"No confirmed regression{'s' if query == Filter() else ' fits'}", scope)
    unfixed = sum(counts[state] for state in UNFIXED)
    totals = [f"{counts[state]:,} {state}" for state in get_args(RegressionState) if counts[state]]
    title = f"{unfixed:,} of {formatting.count(counts.total(), 'regression')} open"
    title += " or acknowledged" if counts["acknowledged"] else ""
    return heading(title, lead(", ".join(totals)) if len(totals) > 1 else None, scope)


def _toolbar(visit: Visit) -> Component:
    def select(label: str, name: str, options: dict[str, str]) -> Component:
        return controls.select(label, name, options, visit.get(name))

    shown = [visit.testbed] if visit.on_reference else visit.own_testbeds
    known = sorted((b for testbed in shown for b in testbed.builds), key=_place_in_a_list)
    builds = {"": "Any"} | {build.name: build.name for build in reversed(known)}
    states = {state: state.capitalize() or "Open or acknowledged" for state in STATE_FILTERS}
    sizes = {"": "Any"} | {size: f"{size}x or more" for size in ("1.1", "1.5", "2", "5")}
    all_own = "All of yours" if visit.service.reference_testbed else "All"
    testbeds = {"": all_own} | {str(testbed.id): testbed.name for testbed in visit.testbeds}
    return controls.toolbar(
        select("State", "state", states),
        select("After", "after", builds),
        select("Up to", "up_to", builds),
        select("Metric", "metric", controls.METRIC_OPTIONS),
        select("Size", "min_ratio", sizes),
        controls.text_filter(visit, "Op or case", "sinh"),
        select("Testbed", "testbed", testbeds)
        if len(visit.testbeds) > 1
        else controls.select_testbed(visit.testbeds[0], visit.testbeds),
    )


def _place_in_a_list(build: KnownBuild) -> tuple[int, object]:
    return build.commit.depth if build.commit else 0, version_key(build.name)


def _list(visit: Visit, query: Filter) -> Component:
    def ungrouped(limit: int, offset: int) -> list[GroupSummary]:
        regressions = triage.find(visit.database, query, limit=limit, offset=offset)
        return [GroupSummary(regression, [regression.state]) for regression in regressions]

    grouped = partial(triage.summaries, visit.database, query)
    groups, pager = fetch_page(visit, ungrouped if query.op else grouped)
    mixes_testbeds = len(visit.own_testbeds) > 1 and query.testbed_id is None
    names = {testbed.id: testbed.name for testbed in visit.testbeds} if mixes_testbeds else None
    if_empty = note(
        "None fits. One opens when a check confirms what a run of the service showed. ",
        link("Show all", address("/regressions", state="all")),
    )
    table = tables.regression_groups(visit, groups, names) if groups else if_empty
    if query.op:
        back = button_link("All ops", visit.with_query(op=None))
        return panel(f"Cases of {query.op}", table, pager, aside=back)
    first = "The worst" if visit.on_reference else "Your own and the worst"
    title = f"{first} first, with the cases of one op and pair of builds together"
    return panel(title, table, pager)
