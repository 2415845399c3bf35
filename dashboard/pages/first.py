"""What a page of history shows before there is any."""

from dash import html

from torchtrend.dashboard.parts import progress
from torchtrend.dashboard.parts.layout import Page, advice, copyable, heading, link, panel, quiet
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE
from torchtrend.runs import reports

RUNS_SHOWN = 5
FIRST_RUN = (
    'torchtrend compare 2.6.0 2.7.1 --setup "x = torch.empty(10**6)" --stmt "x.exponential_()"'
)


def no_history(visit: Visit) -> Page:
    runs = reports.overviews(visit.database, RUNS_SHOWN)
    if not runs:
        return advice(
            "No runs yet",
            html.P("Compare two torch versions, and this page will say what got slower."),
            html.P(link("Start a run", "/runs", "button main")),
            quiet("Or in a terminal:"),
            copyable("the command", FIRST_RUN),
        )
    active = any(run.state in ACTIVE for run in runs)
    title = "The first run is under way" if active else "Nothing has been measured yet"
    if active and all(run.waiting for run in runs if run.state in ACTIVE):
        title = "The first run is waiting"
    what = "This page fills in as it ends." if active else "Open a run to see how it went."
    return Page(
        title, [heading(title, html.P(what)), panel("Runs", progress.runs(runs))], live=True
    )
