"""The search for the first bad build."""

from dash import html

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    heading,
    link,
    panel,
    quiet,
    row,
    run_link,
    table,
)
from torchtrend.dashboard.visit import Visit, id_of
from torchtrend.history import testbeds
from torchtrend.model.builds import version_key
from torchtrend.model.report import ACTIVE
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter


def page(visit: Visit, id: str) -> Page:
    found = bisecting.report(visit.database, id_of("bisection", id))
    active, last = found.state in ACTIVE, reports.overview(visit.database, found.steps[-1].run)
    rows = (
        [
            step.build,
            marks.state("waiting" if last.waiting and step.run == last.id else step.outcome),
            formatting.step_result(step),
            run_link(step.run),
        ]
        for step in sorted(found.steps, key=lambda step: version_key(step.build))
    )
    title = (
        f"{found.first_bad} is the first bad build"
        if found.first_bad
        else f"Bisecting from {found.good} to {found.bad}"
    )
    cancel = controls.button("Cancel", "cancel_bisection", found.id) if active else None
    top = heading(
        title,
        html.P(found.message, className="lead"),
        quiet(found.cause),
        row(
            quiet(
                marks.state("waiting" if last.waiting else found.state), f" {last.progress or ''}"
            ),
            cancel,
            kind="row apart",
        ),
        above=row(
            row(link("Runs", "/runs"), html.Span(f"Bisection {found.id}"), kind="crumbs"),
            html.P(f"On {last.testbed or last.device}", className="testbed"),
            kind="row apart",
        ),
    )
    measured = "Ratio" if found.metric in (None, "time") else controls.METRIC_NAMES[found.metric]
    steps = table("Steps", ["Build", "Outcome", measured, "Run"], rows, "wrapping")
    testbed = testbeds.id_of_run(visit.database, found.steps[0].run)
    wanted = Filter(cases=[found.case] if found.case else last.workloads, testbed_id=testbed)
    groups = triage.summaries(visit.database, wanted, PAGE_ROWS)
    known = panel("Regressions of its case", lists.regression_groups(visit, groups))
    panels = [top, panel(f"Each against {found.good}", steps), known if groups else None]
    return Page(f"Bisection {found.id}", panels, live=active)
