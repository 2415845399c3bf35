"""Starting a run, and the list of them."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, pickers, progress
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    Steady,
    heading,
    link,
    panel,
    problem,
    quiet,
    row,
)
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE
from torchtrend.runs import reports
from torchtrend.server.services import submit


def page(visit: Visit) -> Page:
    before, checks = visit.number("before") or None, visit.get("checks")
    found = reports.overviews(visit.database, PAGE_ROWS + 1, before, checks=bool(checks))
    shown, active = found[:PAGE_ROWS], sum(run.state in ACTIVE for run in found)
    paging = row(
        link("← Newest", visit.changed(before=None), "button") if visit.get("before") else None,
        link("Older →", visit.changed(before=shown[-1].id), "button")
        if found[PAGE_ROWS:]
        else None,
        kind="row pager",
    )
    listed = progress.runs(shown) if shown else quiet("No runs yet. Start the first one above.")
    doing = (
        f"{formatting.count(active, 'run')} under way" if active else "Nothing is being measured."
    )
    which = controls.choice(
        "Finished checks", "checks", {"": "Hidden", "shown": "Shown"}, checks, "before"
    )
    top = heading("Runs", html.P(doing, className="lead"))
    return Page(
        "Runs",
        [top, Steady(_form(visit)), panel("The newest first", listed, paging, aside=which)],
        live=bool(active),
    )


def _form(visit: Visit) -> Component:
    offered = submit.builds(visit.service)
    labels = {one.name: one.name + " (measured)" * one.measured for one in offered}
    fields = controls.form(
        controls.picker("Versions", "start", "builds", labels, visit.all("builds")),
        pickers.workloads(visit, "start"),
        controls.field("Or by selector", "start", "selectors", example="op_conv*float32*"),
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
