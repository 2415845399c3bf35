"""The list of regressions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import first
from torchtrend.dashboard.parts import controls, lists
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    heading,
    link,
    offset,
    pager,
    panel,
    quiet,
    row,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.model.builds import version_key
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import UNFIXED, GroupSummary, RegressionState
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

STATES: dict[str, Sequence[RegressionState]] = {
    "": UNFIXED,
    **{state: [state] for state in get_args(RegressionState)},
    "all": [],
}
SIZES = {
    "": "Any",
    "1.1": "1.1x or more",
    "1.5": "1.5x or more",
    "2": "2x or more",
    "5": "5x or more",
}


def page(visit: Visit) -> Page:
    if not visit.testbeds:
        return first.no_history(visit)
    wanted = _wanted(visit)
    counts = triage.count(visit.database, replace(wanted, states=()))
    if wanted.op:  # each case gets a row
        found = triage.find(visit.database, wanted, limit=PAGE_ROWS + 1, offset=offset(visit))
        groups = [GroupSummary(one, [one.state]) for one in found]
    else:
        groups = triage.summaries(visit.database, wanted, PAGE_ROWS + 1, offset(visit))
    several = len(visit.testbeds) > 1 and wanted.testbed_id is None
    testbeds = {testbed.id: testbed.name for testbed in visit.testbeds} if several else None
    listed = lists.regression_groups(visit, groups[:PAGE_ROWS], testbeds=testbeds)
    if not groups:
        listed = quiet(
            "None fits. One opens when a check confirms what a run of the service showed. ",
            link("Show all", address("/regressions", state="all")),
        )
    unfixed = sum(counts[state] for state in UNFIXED)
    title = f"{unfixed:,} of {formatting.count(counts.total(), 'regression')} open"
    by_state = ", ".join(
        f"{counts[state]:,} {state}" for state in get_args(RegressionState) if counts[state]
    )
    filtered = replace(wanted, states=()) != Filter()
    every_op = link("All ops", visit.changed(op=None), "button") if wanted.op else None
    name = (
        f"Cases of {wanted.op}"
        if wanted.op
        else "The worst first, with the cases of one op and pair of builds together"
    )
    return Page(
        "Regressions",
        [
            heading(
                title if counts else f"No confirmed regression{' fits' if filtered else 's'}",
                html.P(by_state * (len(counts) > 1), className="lead"),
            ),
            _tools(visit),
            lists.unconfirmed(visit, testbed_id=wanted.testbed_id),
            panel(name, listed, pager(visit, len(groups) > PAGE_ROWS), aside=every_op),
        ],
    )


def _wanted(visit: Visit) -> Filter:
    size = visit.get("min_ratio")
    wanted = Filter(
        states=STATES.get(visit.get("state"), UNFIXED),
        op=visit.get("op") or None,
        testbed_id=visit.number("testbed") or None,
        min_ratio=float(size) if size.replace(".", "", 1).isdecimal() else None,
        cases=triage.named(visit.database, visit.get("q")),
        metric=next((name for name in METRICS if name == visit.get("metric")), None),
    )
    return triage.between(visit.database, wanted, visit.get("after"), visit.get("up_to"))


def _tools(visit: Visit) -> Component:
    names = {build.name for testbed in visit.testbeds for build in testbed.builds}
    builds = {"": "Any"} | {name: name for name in sorted(names, key=version_key, reverse=True)}
    states = {state: state.capitalize() or "Open or acknowledged" for state in STATES}
    choices = {"": "All"} | {str(testbed.id): testbed.name for testbed in visit.testbeds}
    return row(
        controls.choice("State", "state", states, visit.get("state")),
        controls.choice("After", "after", builds, visit.get("after")),
        controls.choice("Up to", "up_to", builds, visit.get("up_to")),
        controls.choice(
            "Metric", "metric", {"": "Any", **controls.METRIC_NAMES}, visit.get("metric")
        ),
        controls.choice("Size", "min_ratio", SIZES, visit.get("min_ratio")),
        controls.text_filter(visit, "Op or case", "q", "sinh"),
        controls.choice("Testbed", "testbed", choices, visit.get("testbed"))
        if len(visit.testbeds) > 1
        else controls.testbed_choice(visit.testbeds[0], visit.testbeds),
        kind="row tools",
    )
