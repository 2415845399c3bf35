"""What every page has around it."""

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.dashboard.drawing import SLOTS
from torchtrend.dashboard.parts.layout import attributes, link
from torchtrend.dashboard.scripts import PLOTLY

REFRESH_MILLISECONDS = 2000
STORES = ("tick", "drawn", "press", "outcome", "done")
SECTIONS = {
    "/": "Overview",
    "/trend": "Trend",
    "/compare": "Compare",
    "/regressions": "Regressions",
    "/findings": "Findings",
    "/runs": "Runs",
    "/workers": "Workers and alerts",
}
INDEX = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="/assets/icon.svg">{%css%}
<meta name="plotly" content="PLOTLY">
<script>document.documentElement.dataset.theme = localStorage.theme || ""</script></head>
<body><noscript>The dashboard needs JavaScript. The API at /docs does not.</noscript>
{%app_entry%}{%config%}{%scripts%}{%renderer%}</body>
</html>""".replace("PLOTLY", PLOTLY)


def frame() -> Component:
    # No `debounce`: with it, Dash moves the caret while someone types quickly.
    box = dcc.Input(
        id="search",
        type="search",
        placeholder="Find an op or case  /",
        autoComplete="off",
    )
    search = html.Form(
        [html.Label([html.Span("Search", className="unseen"), box]), html.Div(id="suggestions")],
        className="search",
        role="search",
    )
    theme = html.Button("◐", id="theme", **attributes(aria_label="Switch between light and dark"))
    bar = [
        link("torchtrend", "/", "brand"),
        html.Nav([link(words, path) for path, words in SECTIONS.items()]),
        search,
        theme,
        html.Form(
            html.Button("Log out"), id="logout", action="/logout", method="post", hidden=True
        ),
    ]
    slots = [html.Div(id=f"slot{number}") for number in range(SLOTS)]
    slots[0] = html.Div(html.P("Loading…", className="quiet"), id="slot0")
    return html.Div(
        [
            dcc.Location(id="address", refresh=False),
            dcc.Interval(id="clock", interval=REFRESH_MILLISECONDS),
            *(dcc.Store(id=name) for name in STORES),
            html.Header([link("Skip to the page", "#page", "skip"), *bar], className="bar"),
            html.Div(id="connection", role="alert"),
            html.Main(slots, id="page", tabIndex=-1),
            html.Footer([html.Div(id="notice", role="status"), link("API", "/docs")]),
        ],
        id="frame",
    )
