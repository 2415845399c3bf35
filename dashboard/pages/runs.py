"""Starting a run, and the list of them."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, lists, pickers, progress
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    Steady,
    heading,
    link,
    offset,
    pager,
    panel,
    problem,
    quiet,
    row,
)
from torchtrend.dashboard.visit import Visit
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import submit


def page(visit: Visit) -> Page:
    before, checks = visit.number("before") or None, visit.get("checks")
    found = reports.overviews(visit.database, PAGE_ROWS + 1, before, checks=bool(checks))
    shown, (measuring, waiting) = found[:PAGE_ROWS], reports.activity(visit.database)
    paging = row(
        link("← Newest", visit.changed(before=None), "button") if visit.get("before") else None,
        link("Older →", visit.changed(before=shown[-1].id), "button")
        if found[PAGE_ROWS:]
        else None,
        kind="row pager",
    )
    listed = progress.runs(shown) if shown else quiet("No runs yet. Start the first one above.")
    doing = (
        f"Measuring {formatting.count(measuring, 'run')}."
        if measuring
        else "Nothing is being measured."
    )
    doing += f" {formatting.count(waiting, 'run')} waiting." * bool(waiting)
    which = controls.choice(
        "Finished checks", "checks", {"": "Hidden", "shown": "Shown"}, checks, "before"
    )
    top = heading("Runs", html.P(doing, className="lead"))
    prefilled = repr([visit.all(name) for name in ("builds", "workloads", "device", "threads")])
    form = Steady(_form(visit), "start", prefilled)
    newest = panel("The newest first", listed, paging, aside=which)
    return Page("Runs", [top, form, newest, _bisections(visit)], live=bool(measuring or waiting))


def _bisections(visit: Visit) -> Component | None:
    found = bisecting.newest(visit.database, PAGE_ROWS + 1, offset(visit))
    listed, more = lists.bisections(found[:PAGE_ROWS]), pager(visit, len(found) > PAGE_ROWS)
    return panel("Bisections", listed, more) if found else None


def _form(visit: Visit) -> Component:
    offered = submit.builds(visit.service)
    labels = {one.name: one.name + " (measured)" * one.measured for one in offered}
    fields = controls.form(
        controls.picker(
            "Versions", "start", "builds", labels, visit.all("builds"), "Choose, or type 2.9.0+cpu"
        ),
        pickers.workloads(visit, "start"),
        controls.field("Or by selector", "start", "selectors", example="op_conv*, torch.sinh"),
        pickers.where(visit, "start"),
        controls.field("Threads", "start", "threads", visit.get("threads", "1"), keys="numeric"),
        controls.field(
            "Budget, seconds", "start", "budget_seconds", example="none", keys="numeric"
        ),
        controls.button("Start", "start", main=True),
    )
    down = (
        problem("The index lists no torch. `torchtrend doctor` says why.") if not offered else None
    )
    how = "Each version is set against the one before it. A new one takes 5 GB on the worker."
    return panel("Start a run", down, fields, quiet(how))
