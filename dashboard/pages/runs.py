"""The page that starts and lists runs, and the one that leads to a first run."""

from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, reference, run_status, tables
from torchtrend.dashboard.parts.controls import field
from torchtrend.dashboard.parts.layout import (
    FormPanel,
    Page,
    Panel,
    attributes,
    button_link,
    copy_box,
    heading,
    lead,
    message_page,
    note,
    panel,
    row,
    warning,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS, fetch_page
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE
from torchtrend.runs import bisecting, reports

EXAMPLE_COMMAND = (
    'torchtrend compare 2.6.0 2.7.1 --setup "x = torch.empty(10**6)" --stmt "x.exponential_()"'
)


def page(visit: Visit) -> Page:
    running, waiting = reports.activity(visit.database)
    measuring = f"Measuring {formatting.count(running, 'run')}."
    activity = lead(
        measuring if running else "Nothing is being measured.",
        f" {formatting.count(waiting, 'run')} waiting." if waiting else None,
    )
    bisections, pager = fetch_page(visit, partial(bisecting.newest, visit.database))
    listing = panel("Bisections", tables.bisections(bisections), pager) if bisections else None
    panels: list[Panel] = [heading("Runs", activity), _start_form(visit)]
    panels += [_active_runs(visit), _ended_runs(visit), listing]
    return Page("Runs", panels, live=bool(running or waiting))


def _active_runs(visit: Visit) -> Component | None:
    runs, pager = fetch_page(visit, partial(reports.active_overviews, visit.database), name="queue")
    return (
        panel("Under way, then waiting", run_status.runs_table(visit, runs), pager)
        if runs
        else None
    )


def _ended_runs(visit: Visit) -> Component:
    before, checks = visit.number("before") or None, visit.get("checks")
    read = partial(
        reports.overviews, visit.database, PAGE_ROWS + 1, checks=bool(checks), active=False
    )
    if not (runs := read(before)) and before:
        runs, before = read(None), None
    runs, older = runs[:PAGE_ROWS], runs[PAGE_ROWS:]
    pager = row(
        button_link("← Newest", visit.with_query(before=None)) if before else None,
        button_link("Older →", visit.with_query(before=runs[-1].id)) if older else None,
        css="row pager",
    )
    table = run_status.runs_table(visit, runs) if runs else note("No run has ended yet.")
    options = {"": "Hidden", "shown": "Shown"}
    aside = controls.select("Finished checks", "checks", options, checks, clears="before")
    upload = html.Button("Import a bundle", **attributes(data_import=""))
    return panel("Ended, the newest first", table, pager, aside=row(aside, upload))


def _start_form(visit: Visit) -> FormPanel:
    builds = visit.service.available_builds.builds()
    options = {b.name: f"{b.name} (measured)" if b.measured else b.name for b in builds}
    chosen, placeholder = visit.get_all("builds"), "Choose, or type 2.9.0+cpu"
    form = controls.form(
        controls.picker("Versions", "start", "builds", options, chosen, placeholder),
        controls.workloads_picker(visit, "start"),
        field("Or by selector", "start", "selectors", example="op_conv*, torch.sinh"),
        controls.device_picker(visit, "start"),
        field(
            "Threads", "start", "threads", visit.get("threads"), example="default", mode="numeric"
        ),
        field("Budget, seconds", "start", "budget_seconds", example="none", mode="numeric"),
        controls.button("Start", "start", main=True),
    )
    problem = None if builds else warning("The index lists no torch. `torchtrend doctor` says why.")
    hint = (
        "Each version is set against the one before it. A new one takes 5 GB on the worker. "
        "By default a workload has one CPU thread, and a program its own threads and cards."
    )
    prefilled = repr([visit.get_all(name) for name in ("builds", "workloads", "device", "threads")])
    return FormPanel(panel("Start a run", problem, form, note(hint)), "start", prefilled)


def no_history_page(visit: Visit) -> Page:
    """Return the page that stands in for any page of history until a run has ended."""
    shipped = reference.offer(visit, visit.path, "See those of the shipped reference →")
    if not (runs := reports.overviews(visit.database, 5)):
        return message_page(
            "No runs yet",
            html.P("Compare two torch versions, and this page will say what got slower."),
            html.P(button_link("Start a run", "/runs", main=True)),
            shipped,
            note("Or in a terminal:"),
            copy_box("the command", EXAMPLE_COMMAND),
        )
    title, advice = "Nothing has been measured yet", "Open a run to see how it went."
    if active := [run for run in runs if run.state in ACTIVE]:
        status = "waiting" if all(run.waiting for run in active) else "under way"
        title, advice = f"The first run is {status}", "This page fills in as it ends."
    listing = panel("Runs", run_status.runs_table(visit, runs))
    return Page(title, [heading(title, html.P(advice), shipped), listing], live=True)
