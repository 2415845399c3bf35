"""The page that stands in for any page of history until a run has ended."""

from dash import html

from torchtrend.dashboard.parts.layout import (
    Page,
    button_link,
    copy_box,
    heading,
    message_page,
    note,
    panel,
)
from torchtrend.dashboard.parts.run_status import runs_table
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE
from torchtrend.runs import reports

EXAMPLE_COMMAND = (
    'torchtrend compare 2.6.0 2.7.1 --setup "x = torch.empty(10**6)" --stmt "x.exponential_()"'
)


def page(visit: Visit) -> Page:
    if not (runs := reports.overviews(visit.database, 5)):
        return message_page(
            "No runs yet",
            html.P("Compare two torch versions, and this page will say what got slower."),
            html.P(button_link("Start a run", "/runs", main=True)),
            note("Or in a terminal:"),
            copy_box("the command", EXAMPLE_COMMAND),
        )
    title, advice = "Nothing has been measured yet", "Open a run to see how it went."
    if active := [run for run in runs if run.state in ACTIVE]:
        status = "waiting" if all(run.waiting for run in active) else "under way"
        title, advice = f"The first run is {status}", "This page fills in as it ends."
    listing = panel("Runs", runs_table(runs))
    return Page(title, [heading(title, html.P(advice)), listing], live=True)
