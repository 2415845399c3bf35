"""What all pages share: the navigation bar, the footer, the empty slots and Plotly's script."""

import gzip
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import flask
from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.dashboard.drawing import SLOTS
from torchtrend.dashboard.parts.layout import attributes, link, note

PLOTLY_PATH = f"/assets/plotly-{version('plotly')}/plotly.min.js"
EARLY_SCRIPT = "charts.js"  # stands in the page's head, so that Plotly loads while Dash starts
# Has Chrome compile a script on another thread as it arrives, and not on the page's as it runs.
COMPILE_HINT = b"//# allFunctionsCalledOnLoad\n"
SECTIONS = {
    "/": "Overview",
    "/trend": "Trend",
    "/compare": "Compare",
    "/regressions": "Regressions",
    "/findings": "Findings",
    "/runs": "Runs",
    "/workers": "Workers and alerts",
}
INDEX_HTML = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="/assets/icon.svg">
<meta name="plotly" content="PLOTLY">
<script>document.documentElement.dataset.theme = localStorage.theme || ""</script>
<script>CHARTS</script>{%css%}</head>
<body><noscript>The dashboard needs JavaScript. The API at /docs does not.</noscript>
{%app_entry%}{%config%}{%scripts%}{%renderer%}</body>
</html>""".replace("PLOTLY", PLOTLY_PATH).replace(
    "CHARTS", files(__package__).joinpath("assets", EARLY_SCRIPT).read_text("utf-8")
)


def serve_plotly() -> flask.Response:
    """Serve Plotly's 5 MB of script, compressed once and cached by browsers until it changes."""
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if compressed := flask.request.accept_encodings["gzip"] > 0:
        headers["Content-Encoding"] = "gzip"
    return flask.Response(_read_plotly(compressed), mimetype="text/javascript", headers=headers)


@cache
def _read_plotly(compressed: bool) -> bytes:
    script = COMPILE_HINT + files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return gzip.compress(script, compresslevel=2) if compressed else script


def frame() -> Component:
    # The box has no `debounce`, because with it Dash moves the caret while someone types quickly.
    box = dcc.Input(
        id="search", type="search", placeholder="Find an op or case  /", autoComplete="off"
    )
    label = html.Label([html.Span("Search", className="unseen"), box])
    log_out = html.Button("Log out")
    bar = [
        link("Skip to the page", "#page", "skip"),
        link("torchtrend", "/", "brand"),
        html.Nav([link(title, path) for path, title in SECTIONS.items()]),
        html.Form([label, html.Div(id="suggestions")], className="search", role="search"),
        html.Button("◐", id="theme", **attributes(aria_label="Switch between light and dark")),
        link("Log in", "/login", "button", id="login", hidden=True),
        html.Form(log_out, id="logout", action="/logout", method="post", hidden=True),
    ]
    slots = [html.Div(None if n else note("Loading…"), id=f"slot{n}") for n in range(SLOTS)]
    return html.Div(
        [
            dcc.Location(id="address", refresh=False),
            dcc.Interval(id="clock", interval=2000),  # milliseconds between live updates
            *(dcc.Store(id=name) for name in ("tick", "state", "press", "outcome", "counts")),
            html.Header(bar, className="bar"),
            html.Div(id="connection", role="alert"),
            html.Main(slots, id="page", tabIndex=-1),
            html.Footer([html.Div(id="notice", role="status"), link("API", "/docs")]),
        ],
        id="frame",
    )
