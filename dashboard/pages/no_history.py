"""The page that stands in for any page of history until a run has ended."""

from dash import html

from torchtrend.dashboard.parts import layout, run_status
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE
from torchtrend.runs import reports

EXAMPLE_COMMAND = (
    'torchtrend compare 2.6.0 2.7.1 --setup "x = torch.empty(10**6)" --stmt "x.exponential_()"'
)


def page(visit: Visit) -> layout.Page:
    if not (runs := reports.overviews(visit.database, 5)):
        return layout.message_page(
            "No runs yet",
            html.P("Compare two torch versions, and this page will say what got slower."),
            html.P(layout.button_link("Start a run", "/runs", main=True)),
            layout.note("Or in a terminal:"),
            layout.copy_box("the command", EXAMPLE_COMMAND),
        )
    title, advice = "Nothing has been measured yet", "Open a run to see how it went."
    if active := [run for run in runs if run.state in ACTIVE]:
        status = "waiting" if all(run.waiting for run in active) else "under way"
        title, advice = f"The first run is {status}", "This page fills in as it ends."
    header = layout.heading(title, html.P(advice))
    return layout.Page(title, [header, layout.panel("Runs", run_status.runs_table(runs))], live=True)
