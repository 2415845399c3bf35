"""The search for the first bad build."""

from dash import html

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, marks
from torchtrend.dashboard.parts.layout import (
    Page,
    heading,
    panel,
    quiet,
    row,
    run_link,
    table,
)
from torchtrend.dashboard.visit import Visit, id_of
from torchtrend.model.builds import version_key
from torchtrend.model.report import ACTIVE
from torchtrend.runs import bisecting, reports


def page(visit: Visit, id: str) -> Page:
    found = bisecting.report(visit.database, id_of("bisection", id))
    active, last = found.state in ACTIVE, reports.overview(visit.database, found.steps[-1].run)
    rows = (
        [
            step.build,
            marks.state(step.outcome),
            step.reason or formatting.interval(step),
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
        row(quiet(marks.state(found.state), f" {last.progress or ''}"), cancel, kind="row apart"),
        above=html.P(f"On {last.testbed or last.device}", className="testbed"),
    )
    steps = table("Steps", ["Build", "Outcome", "Ratio", "Run"], rows, "wrapping")
    return Page(
        f"Bisection {found.id}", [top, panel(f"Each against {found.good}", steps)], live=active
    )
